; Builtins that stand around a fast call, so that a short call needs no Python frame at all. A fast
; call that does not apply returns None.

; 130 is METH_FASTCALL | METH_KEYWORDS. The doc is where `inspect` looks for a builtin's signature.
@method_fast_path = constant %Method { ptr @name, ptr @fast_path, i32 130, ptr @fast_path_doc }
@method_named = constant %Method { ptr @name, ptr @named, i32 128, ptr null }
@fast_path_doc = private constant [39 x i8] c"region($self, /, *args, **kwargs)\0A--\0A\0A\00"

; `self` is a tuple: the fast call; the general function; an object, and the name of its attribute that
; must be None; and the keywords that give the fast call's arguments, or None if positions do.
define internal ptr @fast_path(ptr %self, ptr %objects, i64 %count, ptr %keywords) nounwind {
entry:
  %none = load ptr, ptr @none
  %wanted = call ptr @PyTuple_GetItem(ptr %self, i64 4)
  %no_keywords = icmp eq ptr %keywords, null
  %by_position = icmp eq ptr %wanted, %none
  br i1 %by_position, label %positions, label %names

positions:
  br i1 %no_keywords, label %ask, label %general

names:
  %positional = and i64 %count, 9223372036854775807  ; The top bit may be a flag.
  %has_positions = icmp ne i64 %positional, 0
  %is_other = or i1 %has_positions, %no_keywords
  br i1 %is_other, label %general, label %compare

compare:
  %named_count = call i64 @PyTuple_Size(ptr %keywords)
  %same = call i32 @PyObject_RichCompareBool(ptr %keywords, ptr %wanted, i32 2)  ; Py_EQ
  switch i32 %same, label %raise [ i32 0, label %general  i32 1, label %ask ]

ask:
  %given = phi i64 [ %count, %positions ], [ %named_count, %compare ]
  %guard = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %attribute = call ptr @PyTuple_GetItem(ptr %self, i64 3)
  %answer = call ptr @PyObject_GetAttr(ptr %guard, ptr %attribute)
  call void @Py_DecRef(ptr %answer)  ; The object still holds it, and null is allowed.
  %applies = icmp eq ptr %answer, %none
  br i1 %applies, label %fast, label %check_answer

check_answer:
  %failed = icmp eq ptr %answer, null
  br i1 %failed, label %raise, label %general

raise:
  ret ptr null

fast:
  %fast_call = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %result = call ptr @PyObject_Vectorcall(ptr %fast_call, ptr %objects, i64 %given, ptr null)
  %did_not_apply = icmp eq ptr %result, %none
  br i1 %did_not_apply, label %drop_none, label %done

done:
  ret ptr %result

drop_none:
  call void @Py_DecRef(ptr %result)
  br label %general

general:
  %function = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %other = call ptr @PyObject_Vectorcall(ptr %function, ptr %objects, i64 %count, ptr %keywords)
  ret ptr %other
}

; Puts a fast call's only result in a dict. `self` is a tuple of the fast call and the key.
define internal ptr @named(ptr %self, ptr %objects, i64 %count) nounwind {
entry:
  %fast_call = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %result = call ptr @PyObject_Vectorcall(ptr %fast_call, ptr %objects, i64 %count, ptr null)
  %none = load ptr, ptr @none
  %did_not_apply = icmp eq ptr %result, %none
  %raised = icmp eq ptr %result, null
  %has_nothing = or i1 %did_not_apply, %raised
  br i1 %has_nothing, label %pass_on, label %make_dict

pass_on:
  ret ptr %result

make_dict:
  %dict = call ptr @PyDict_New()
  %refused = icmp eq ptr %dict, null
  br i1 %refused, label %fail, label %fill

fill:
  %key = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %status = call i32 @PyDict_SetItem(ptr %dict, ptr %key, ptr %result)
  %stored = icmp eq i32 %status, 0
  br i1 %stored, label %done, label %fail

done:
  call void @Py_DecRef(ptr %result)
  ret ptr %dict

fail:
  call void @Py_DecRef(ptr %dict)
  call void @Py_DecRef(ptr %result)
  ret ptr null
}

; Calls `i64 entry(ptr arguments)` from Python. The `self` of the builtin is a tuple that starts
; with the entry's address.

@name = private constant [7 x i8] c"region\00"
@method_with_gil = constant %Method { ptr @name, ptr @call_with_gil, i32 128, ptr null }
@method_without_gil = constant %Method { ptr @name, ptr @call_without_gil, i32 128, ptr null }

define internal ptr @call_with_gil(ptr %self, ptr %objects, i64 %count) nounwind {
  %result = tail call ptr @call_region(ptr %self, ptr %objects, i64 %count, i1 false)
  ret ptr %result
}

define internal ptr @call_without_gil(ptr %self, ptr %objects, i64 %count) nounwind {
  %result = tail call ptr @call_region(ptr %self, ptr %objects, i64 %count, i1 true)
  ret ptr %result
}

; Finds room for two words per argument: its value, and the temporary copy that it may need.
define internal ptr @call_region(ptr %self, ptr %objects, i64 %count, i1 %release_gil) nounwind {
entry:
  %stack = alloca [256 x i64]
  %few = icmp ule i64 %count, 128
  br i1 %few, label %on_stack, label %allocate

on_stack:
  %result = call ptr @convert_and_call(ptr %self, ptr %objects, i64 %count, i1 %release_gil,
                                       ptr %stack)
  ret ptr %result

allocate:
  %bytes = mul i64 %count, 16
  %heap = call ptr @PyMem_Malloc(i64 %bytes)
  %refused = icmp eq ptr %heap, null
  br i1 %refused, label %no_memory, label %on_heap

on_heap:
  %heap_result = call ptr @convert_and_call(ptr %self, ptr %objects, i64 %count, i1 %release_gil,
                                            ptr %heap)
  call void @PyMem_Free(ptr %heap)
  ret ptr %heap_result

no_memory:
  call ptr @PyErr_NoMemory()
  ret ptr null
}

define internal ptr @convert_and_call(ptr %self, ptr %objects, i64 %count, i1 %release_gil,
                                      ptr %words) nounwind {
entry:
  %copy_count = alloca i64
  store i64 0, ptr %copy_count
  %copies = getelementptr i64, ptr %words, i64 %count
  %header_bytes = load i64, ptr @header_bytes
  %array_type = load ptr, ptr @array_type
  br label %next_argument

next_argument:
  %index = phi i64 [ 0, %entry ], [ %next_index, %store_word ]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %classify, label %run

classify:
  %object_field = getelementptr ptr, ptr %objects, i64 %index
  %object = load ptr, ptr %object_field
  %fields = getelementptr i8, ptr %object, i64 %header_bytes
  %type_field = getelementptr ptr, ptr %fields, i64 -1
  %type = load ptr, ptr %type_field
  %is_plain_array = icmp eq ptr %type, %array_type
  br i1 %is_plain_array, label %array, label %try_int

try_int:
  %int_answer = call i32 @PyType_IsSubtype(ptr %type, ptr @PyLong_Type)
  %is_int = icmp ne i32 %int_answer, 0
  br i1 %is_int, label %int, label %try_subclass

try_subclass:
  %array_answer = call i32 @PyType_IsSubtype(ptr %type, ptr %array_type)
  %is_array = icmp ne i32 %array_answer, 0
  br i1 %is_array, label %array, label %refuse

refuse:
  %type_error = load ptr, ptr @PyExc_TypeError
  call void @PyErr_SetObject(ptr %type_error, ptr %type)
  br label %clean_up

int:
  %value = call i64 @PyLong_AsLongLong(ptr %object)
  %may_have_failed = icmp eq i64 %value, -1
  br i1 %may_have_failed, label %check_overflow, label %store_word

check_overflow:
  %error = call ptr @PyErr_Occurred()
  %overflowed = icmp ne ptr %error, null
  br i1 %overflowed, label %clean_up, label %store_word

array:
  %flags_field = getelementptr %Array, ptr %fields, i64 0, i32 6
  %flags = load i32, ptr %flags_field
  %layout = and i32 %flags, 257  ; NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED
  %usable = icmp eq i32 %layout, 257
  br i1 %usable, label %read_data, label %make_copy

make_copy:
  %array_copy = load ptr, ptr @array_copy
  %copy = call ptr @PyObject_CallOneArg(ptr %array_copy, ptr %object)
  %copy_failed = icmp eq ptr %copy, null
  br i1 %copy_failed, label %clean_up, label %keep_copy

keep_copy:
  %kept = load i64, ptr %copy_count
  %copy_field = getelementptr ptr, ptr %copies, i64 %kept
  store ptr %copy, ptr %copy_field
  %kept_more = add i64 %kept, 1
  store i64 %kept_more, ptr %copy_count
  br label %read_data

read_data:
  %source = phi ptr [ %object, %array ], [ %copy, %keep_copy ]
  %data_field = getelementptr i8, ptr %source, i64 %header_bytes
  %data = load i64, ptr %data_field
  br label %store_word

store_word:
  %word = phi i64 [ %value, %int ], [ %value, %check_overflow ], [ %data, %read_data ]
  %word_field = getelementptr i64, ptr %words, i64 %index
  store i64 %word, ptr %word_field
  %next_index = add i64 %index, 1
  br label %next_argument

run:
  %entry_status = call i64 @call_entry(ptr %self, ptr %words, i1 %release_gil)
  br label %clean_up

clean_up:
  %status = phi i64 [ %entry_status, %run ], [ -1, %refuse ], [ -1, %check_overflow ],
                    [ -1, %make_copy ]
  %all_kept = load i64, ptr %copy_count
  call void @drop_objects(ptr %copies, i64 %all_kept)
  %raised = icmp eq i64 %status, -1
  br i1 %raised, label %raise, label %return_status

raise:
  call void @raise_if_cancelled()
  ret ptr null

return_status:
  %result = call ptr @PyLong_FromLongLong(i64 %status)
  ret ptr %result
}

define internal i64 @call_entry(ptr %self, ptr %words, i1 %release_gil) nounwind {
entry:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %region = call ptr @PyLong_AsVoidPtr(ptr %address)
  br i1 %release_gil, label %without_gil, label %with_gil

with_gil:
  %status = tail call i64 %region(ptr %words)
  ret i64 %status

without_gil:
  %thread_state = call ptr @PyEval_SaveThread()
  %free_status = call i64 %region(ptr %words)
  call void @PyEval_RestoreThread(ptr %thread_state)
  ret i64 %free_status
}

define internal void @drop_objects(ptr %objects, i64 %count) nounwind {
entry:
  br label %look

look:
  %index = phi i64 [ 0, %entry ], [ %next, %drop ]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %drop, label %done

drop:
  %field = getelementptr ptr, ptr %objects, i64 %index
  %object = load ptr, ptr %field
  call void @Py_DecRef(ptr %object)
  %next = add i64 %index, 1
  br label %look

done:
  ret void
}

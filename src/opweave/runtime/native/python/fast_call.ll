; The fast call of a program that is one short region with fixed shapes. It checks its arguments,
; allocates the results, runs the region and returns tensors: one, or else a tuple. It returns None
; for arguments of any other type or layout, and once a weight has been assigned.

; Gate.fast_call builds this. A %Type for each input and then for each result follows it.
%Call = type {
  ptr,  ; the region
  ptr,  ; its table of weights
  ptr,  ; a word that is 0 once the weights are out of date
  ptr,  ; the class Tensor
  i64,  ; where a Tensor holds its array
  i64,  ; inputs
  i64   ; results
}
%Type = type { ptr, i64, ptr }  ; dtype, rank, shape

@method_fast_call = constant %Method { ptr @name, ptr @fast_call, i32 128, ptr null }

; `self` is a tuple that starts with the address of the %Call.
define internal ptr @fast_call(ptr %self, ptr %objects, i64 %count) nounwind {
entry:
  %words = alloca [$FAST_CALL_WORDS x ptr]
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %call_address = call ptr @PyLong_AsVoidPtr(ptr %address)
  %call = load %Call, ptr %call_address
  %types = getelementptr %Call, ptr %call_address, i64 1
  %region = extractvalue %Call %call, 0
  %table = extractvalue %Call %call, 1
  %guard = extractvalue %Call %call, 2
  %tensor_type = extractvalue %Call %call, 3
  %slot = extractvalue %Call %call, 4
  %inputs = extractvalue %Call %call, 5
  %results = extractvalue %Call %call, 6
  %header_bytes = load i64, ptr @header_bytes
  %array_type = load ptr, ptr @array_type
  %arrays = getelementptr ptr, ptr %words, i64 2
  store ptr %table, ptr %words
  %guard_word = load i64, ptr %guard
  %is_current = icmp ne i64 %guard_word, 0
  %has_all = icmp eq i64 %count, %inputs
  %applies = and i1 %is_current, %has_all
  br i1 %applies, label %next_input, label %no_fast_path

next_input:
  %index = phi i64 [ 0, %entry ], [ %next_index, %keep_input ]
  %more_inputs = icmp ult i64 %index, %inputs
  br i1 %more_inputs, label %check_input, label %start_results

check_input:
  %object_field = getelementptr ptr, ptr %objects, i64 %index
  %object = load ptr, ptr %object_field
  %type = getelementptr %Type, ptr %types, i64 %index
  %data = call ptr @data_if_ready(ptr %object, ptr %type, ptr %tensor_type, i64 %slot)
  %is_ready = icmp ne ptr %data, null
  br i1 %is_ready, label %keep_input, label %no_fast_path

keep_input:
  %input_word = getelementptr ptr, ptr %arrays, i64 %index
  store ptr %data, ptr %input_word
  %next_index = add i64 %index, 1
  br label %next_input

no_fast_path:
  %none = load ptr, ptr @none
  call void @Py_IncRef(ptr %none)
  ret ptr %none

start_results:
  %is_single = icmp eq i64 %results, 1
  br i1 %is_single, label %next_result, label %make_tuple

make_tuple:
  %tuple = call ptr @PyTuple_New(i64 %results)
  %has_tuple = icmp ne ptr %tuple, null
  br i1 %has_tuple, label %next_result, label %raise

next_result:  ; %answer owns all that has been made so far.
  %answer = phi ptr [ null, %start_results ], [ %tuple, %make_tuple ], [ %holder, %keep_result ]
  %made = phi i64 [ 0, %start_results ], [ 0, %make_tuple ], [ %more_made, %keep_result ]
  %more_results = icmp ult i64 %made, %results
  br i1 %more_results, label %make_tensor, label %run

make_tensor:
  %tensor = call ptr @PyType_GenericAlloc(ptr %tensor_type, i64 0)
  %has_tensor = icmp ne ptr %tensor, null
  br i1 %has_tensor, label %hold_tensor, label %fail

hold_tensor:
  %holder = select i1 %is_single, ptr %tensor, ptr %answer
  br i1 %is_single, label %make_array, label %fill_tuple

fill_tuple:
  call i32 @PyTuple_SetItem(ptr %answer, i64 %made, ptr %tensor)
  br label %make_array

make_array:
  %position = add i64 %inputs, %made
  %result_type_address = getelementptr %Type, ptr %types, i64 %position
  %result_type = load %Type, ptr %result_type_address
  %dtype = extractvalue %Type %result_type, 0
  %wide_rank = extractvalue %Type %result_type, 1
  %shape = extractvalue %Type %result_type, 2
  %rank = trunc i64 %wide_rank to i32
  call void @Py_IncRef(ptr %dtype)  ; NumPy takes over this reference.
  %new = load ptr, ptr @array_new
  %array = call ptr %new(ptr %array_type, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null,
                         i32 0, ptr null)
  %has_array = icmp ne ptr %array, null
  br i1 %has_array, label %keep_result, label %fail

keep_result:
  %array_field = getelementptr i8, ptr %tensor, i64 %slot
  store ptr %array, ptr %array_field
  %data_field = getelementptr i8, ptr %array, i64 %header_bytes
  %result_data = load ptr, ptr %data_field
  %result_word = getelementptr ptr, ptr %arrays, i64 %position
  store ptr %result_data, ptr %result_word
  %more_made = add i64 %made, 1
  br label %next_result

run:
  %status = call i64 %region(ptr %words)
  %succeeded = icmp eq i64 %status, 0
  br i1 %succeeded, label %done, label %stopped

done:
  ret ptr %answer

stopped:
  call void @raise_if_cancelled()
  br label %fail

fail:
  %held = phi ptr [ %answer, %make_tensor ], [ %holder, %make_array ], [ %answer, %stopped ]
  call void @Py_DecRef(ptr %held)  ; Null is allowed.
  br label %raise

raise:
  ret ptr null
}

; Returns the elements of the array that an argument is or holds, or null unless it has the %Type
; and can be used as it lies.
define internal ptr @data_if_ready(ptr %object, ptr %type_address, ptr %tensor_type, i64 %slot)
    nounwind {
entry:
  %header_bytes = load i64, ptr @header_bytes
  %class_offset = sub i64 %header_bytes, 8
  %class_field = getelementptr i8, ptr %object, i64 %class_offset
  %class = load ptr, ptr %class_field
  %is_tensor = icmp eq ptr %class, %tensor_type
  br i1 %is_tensor, label %unwrap, label %check_class

unwrap:
  %array_field = getelementptr i8, ptr %object, i64 %slot
  %held = load ptr, ptr %array_field
  %is_filled = icmp ne ptr %held, null
  br i1 %is_filled, label %check_class, label %refuse

check_class:
  %array = phi ptr [ %object, %entry ], [ %held, %unwrap ]
  %array_class_field = getelementptr i8, ptr %array, i64 %class_offset
  %array_class = load ptr, ptr %array_class_field
  %array_type = load ptr, ptr @array_type
  %is_array = icmp eq ptr %array_class, %array_type
  br i1 %is_array, label %check_fields, label %refuse

check_fields:
  %fields_address = getelementptr i8, ptr %array, i64 %header_bytes
  %fields = load %Array, ptr %fields_address
  %type = load %Type, ptr %type_address
  %narrow_rank = extractvalue %Array %fields, 1
  %shape = extractvalue %Array %fields, 2
  %dtype = extractvalue %Array %fields, 5
  %flags = extractvalue %Array %fields, 6
  %wanted_dtype = extractvalue %Type %type, 0
  %wanted_rank = extractvalue %Type %type, 1
  %wanted_shape = extractvalue %Type %type, 2
  %rank = zext i32 %narrow_rank to i64
  %layout = and i32 %flags, 257  ; NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED
  %has_layout = icmp eq i32 %layout, 257
  %has_dtype = icmp eq ptr %dtype, %wanted_dtype
  %has_rank = icmp eq i64 %rank, %wanted_rank
  %has_type = and i1 %has_dtype, %has_rank
  %fits = and i1 %has_type, %has_layout
  br i1 %fits, label %next_axis, label %refuse

next_axis:
  %axis = phi i64 [ 0, %check_fields ], [ %following_axis, %check_axis ]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %check_axis, label %accept

check_axis:
  %size_field = getelementptr i64, ptr %shape, i64 %axis
  %wanted_size_field = getelementptr i64, ptr %wanted_shape, i64 %axis
  %size = load i64, ptr %size_field
  %wanted_size = load i64, ptr %wanted_size_field
  %following_axis = add i64 %axis, 1
  %has_size = icmp eq i64 %size, %wanted_size
  br i1 %has_size, label %next_axis, label %refuse

accept:
  %data = extractvalue %Array %fields, 0
  ret ptr %data

refuse:
  ret ptr null
}

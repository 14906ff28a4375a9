; Inner loops of host ops, which runtime/routines.py describes. Each takes its arguments as an array
; of words, runs with the GIL held, and returns -1 with an exception set or -2 for unusual input.

declare i32 @PyBytes_AsStringAndSize(ptr, ptr, ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyDict_GetItem(ptr, ptr)

%Span = type { ptr, ptr }  ; The first byte, or null if there is no such thing, and the end.

; Returns the bytes of element `index` of an object array.
define internal %Span @string_at(ptr %strings, i64 %index) nounwind {
entry:
  %start_field = alloca ptr
  %size_field = alloca i64
  %element = getelementptr ptr, ptr %strings, i64 %index
  %object = load ptr, ptr %element
  %status = call i32 @PyBytes_AsStringAndSize(ptr %object, ptr %start_field, ptr %size_field)
  %is_bytes = icmp eq i32 %status, 0
  br i1 %is_bytes, label %found, label %failed

found:
  %start = load ptr, ptr %start_field
  %size = load i64, ptr %size_field
  %end = getelementptr i8, ptr %start, i64 %size
  %half = insertvalue %Span poison, ptr %start, 0
  %span = insertvalue %Span %half, ptr %end, 1
  ret %Span %span

failed:
  ret %Span zeroinitializer
}

define internal i64 @span_size(%Span %span) nounwind {
  %start = extractvalue %Span %span, 0
  %end = extractvalue %Span %span, 1
  %low = ptrtoint ptr %start to i64
  %high = ptrtoint ptr %end to i64
  %size = sub i64 %high, %low
  ret i64 %size
}

define internal ptr @new_string(%Span %span) nounwind {
  %start = extractvalue %Span %span, 0
  %size = call i64 @span_size(%Span %span)
  %string = call ptr @PyBytes_FromStringAndSize(ptr %start, i64 %size)
  ret ptr %string
}

; Replaces element `index` of an object array. Returns false if there is no memory.
define internal i1 @set_string(ptr %strings, i64 %index, %Span %span) nounwind {
entry:
  %string = call ptr @new_string(%Span %span)
  %made = icmp ne ptr %string, null
  br i1 %made, label %store, label %done

store:
  %element = getelementptr ptr, ptr %strings, i64 %index
  %old = load ptr, ptr %element
  store ptr %string, ptr %element
  call void @Py_DecRef(ptr %old)
  br label %done

done:
  ret i1 %made
}

define i64 @routine_fingerprint(ptr %words) nounwind {
entry:
  %arguments = load { ptr, i64, ptr }, ptr %words
  %strings = extractvalue { ptr, i64, ptr } %arguments, 0
  %count = extractvalue { ptr, i64, ptr } %arguments, 1
  %hashes = extractvalue { ptr, i64, ptr } %arguments, 2
  br label %check

check:
  %index = phi i64 [ 0, %entry ], [ %next, %hash ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %read, label %done

read:
  %span = call %Span @string_at(ptr %strings, i64 %index)
  %start = extractvalue %Span %span, 0
  %failed = icmp eq ptr %start, null
  br i1 %failed, label %raise, label %hash

hash:
  %size = call i64 @span_size(%Span %span)
  %value = call i64 @farmhash(ptr %start, i64 %size)
  %field = getelementptr i64, ptr %hashes, i64 %index
  store i64 %value, ptr %field
  %next = add i64 %index, 1
  br label %check

raise:
  ret i64 -1

done:
  ret i64 0
}

; Returns a protobuf varint and the address after it, which is null if it is cut short or too long.
define internal { i64, ptr } @read_varint(ptr %start, ptr %end) nounwind {
entry:
  br label %check

check:
  %at = phi ptr [ %start, %entry ], [ %after, %read ]
  %shift = phi i64 [ 0, %entry ], [ %next_shift, %read ]
  %total = phi i64 [ 0, %entry ], [ %value, %read ]
  %inside = icmp ult ptr %at, %end
  %fits = icmp ult i64 %shift, 64
  %readable = and i1 %inside, %fits
  br i1 %readable, label %read, label %failed

read:
  %byte = load i8, ptr %at
  %after = getelementptr i8, ptr %at, i64 1
  %digit = and i8 %byte, 127
  %wide = zext i8 %digit to i64
  %shifted = shl i64 %wide, %shift
  %value = or i64 %total, %shifted
  %next_shift = add i64 %shift, 7
  %continues = icmp slt i8 %byte, 0
  br i1 %continues, label %check, label %done

done:
  %half = insertvalue { i64, ptr } poison, i64 %value, 0
  %result = insertvalue { i64, ptr } %half, ptr %after, 1
  ret { i64, ptr } %result

failed:
  ret { i64, ptr } zeroinitializer
}

; Returns the content of the length-delimited field at `at`, if it has this number and is whole.
define internal %Span @read_field(ptr %at, ptr %end, i64 %number) nounwind {
entry:
  %inside = icmp ult ptr %at, %end
  br i1 %inside, label %check_tag, label %failed

check_tag:
  %byte = load i8, ptr %at
  %tag = zext i8 %byte to i64
  %shifted = shl i64 %number, 3
  %wanted = or i64 %shifted, 2
  %matches = icmp eq i64 %tag, %wanted
  br i1 %matches, label %read_size, label %failed

read_size:
  %after_tag = getelementptr i8, ptr %at, i64 1
  %varint = call { i64, ptr } @read_varint(ptr %after_tag, ptr %end)
  %size = extractvalue { i64, ptr } %varint, 0
  %start = extractvalue { i64, ptr } %varint, 1
  %half = insertvalue %Span poison, ptr %start, 0
  %rest = insertvalue %Span %half, ptr %end, 1
  %room = call i64 @span_size(%Span %rest)
  %has_size = icmp ne ptr %start, null
  %fits = icmp ule i64 %size, %room
  %whole = and i1 %has_size, %fits
  br i1 %whole, label %found, label %failed

found:
  %field_end = getelementptr i8, ptr %start, i64 %size
  %span = insertvalue %Span %half, ptr %field_end, 1
  ret %Span %span

failed:
  ret %Span zeroinitializer
}

define i64 @routine_find_cells(ptr %words) nounwind {
entry:
  %arguments = load { ptr, i64, i64, ptr, ptr }, ptr %words
  %records = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 0
  %rows = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 1
  %wanted = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 2
  %key_numbers = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 3
  %cells = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 4
  br label %next_record

next_record:
  %previous = phi i64 [ -1, %entry ], [ %row, %next_map ]
  %row = add i64 %previous, 1
  %more = icmp slt i64 %row, %rows
  br i1 %more, label %open_record, label %done

open_record:
  %record = call %Span @string_at(ptr %records, i64 %row)
  %start = extractvalue %Span %record, 0
  %end = extractvalue %Span %record, 1
  %column = getelementptr ptr, ptr %cells, i64 %row
  %is_bytes = icmp ne ptr %start, null
  br i1 %is_bytes, label %next_map, label %raise

next_map:
  %at = phi ptr [ %start, %open_record ], [ %map_end, %read_map ]
  %at_end = icmp eq ptr %at, %end
  br i1 %at_end, label %next_record, label %open_map

open_map:
  ; A record's features are its field 1, and its feature lists field 2.
  %tag = load i8, ptr %at
  %is_first = icmp eq i8 %tag, 10
  %number = select i1 %is_first, i64 1, i64 2
  %map = call %Span @read_field(ptr %at, ptr %end, i64 %number)
  %map_start = extractvalue %Span %map, 0
  %map_end = extractvalue %Span %map, 1
  %is_map = icmp ne ptr %map_start, null
  br i1 %is_map, label %read_map, label %unusual

read_map:
  %is_wanted = icmp eq i64 %number, %wanted
  %keys = select i1 %is_wanted, ptr %key_numbers, ptr null
  %status = call i64 @store_cells(%Span %map, ptr %keys, ptr %column, i64 %rows)
  %stored = icmp eq i64 %status, 0
  br i1 %stored, label %next_map, label %stop

stop:
  ret i64 %status

unusual:
  ret i64 -2

raise:
  ret i64 -1

done:
  ret i64 0
}

; Checks a map's entries, and stores in a column of cells those whose keys a dict, if any, numbers.
define internal i64 @store_cells(%Span %map, ptr %key_numbers, ptr %column, i64 %stride) nounwind {
entry:
  %start = extractvalue %Span %map, 0
  %end = extractvalue %Span %map, 1
  %has_keys = icmp ne ptr %key_numbers, null
  br label %next_pair

next_pair:
  %at = phi ptr [ %start, %entry ], [ %pair_end, %choose ], [ %pair_end, %look_up ],
                [ %pair_end, %store ]
  %at_end = icmp eq ptr %at, %end
  br i1 %at_end, label %done, label %read_pair

read_pair:
  ; A missing field is an empty span at null, in which no further field is found.
  %pair = call %Span @read_field(ptr %at, ptr %end, i64 1)
  %pair_start = extractvalue %Span %pair, 0
  %pair_end = extractvalue %Span %pair, 1
  %key = call %Span @read_field(ptr %pair_start, ptr %pair_end, i64 1)
  %key_end = extractvalue %Span %key, 1
  %has_key = icmp ne ptr %key_end, null
  br i1 %has_key, label %read_value, label %unusual

read_value:
  %value = call %Span @read_field(ptr %key_end, ptr %pair_end, i64 2)
  %value_end = extractvalue %Span %value, 1
  %is_usual = icmp eq ptr %value_end, %pair_end
  br i1 %is_usual, label %choose, label %unusual

choose:
  br i1 %has_keys, label %make_key, label %next_pair

make_key:
  %name = call ptr @new_string(%Span %key)
  %made = icmp ne ptr %name, null
  br i1 %made, label %look_up, label %raise

look_up:
  %found = call ptr @PyDict_GetItem(ptr %key_numbers, ptr %name)
  call void @Py_DecRef(ptr %name)
  %is_wanted = icmp ne ptr %found, null
  br i1 %is_wanted, label %store, label %next_pair

store:
  %number = call i64 @PyLong_AsLongLong(ptr %found)
  %index = mul i64 %number, %stride
  %stored = call i1 @set_string(ptr %column, i64 %index, %Span %value)
  br i1 %stored, label %next_pair, label %raise

unusual:
  ret i64 -2

raise:
  ret i64 -1

done:
  ret i64 0
}

define i64 @routine_read_cells(ptr %words) nounwind {
entry:
  %arguments = load { ptr, i64, i64, ptr, ptr }, ptr %words
  %cells = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 0
  %count = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 1
  %kind = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 2
  %values = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 3
  %splits = extractvalue { ptr, i64, i64, ptr, ptr } %arguments, 4
  br label %next_cell

next_cell:
  %index = phi i64 [ 0, %entry ], [ %next_index, %check_empty ], [ %next_index, %next_item ]
  %total = phi i64 [ 0, %entry ], [ %total, %check_empty ], [ %so_far, %next_item ]
  %split = getelementptr i64, ptr %splits, i64 %index
  store i64 %total, ptr %split
  %next_index = add i64 %index, 1
  %more = icmp slt i64 %index, %count
  br i1 %more, label %open_cell, label %done

open_cell:
  %cell = call %Span @string_at(ptr %cells, i64 %index)
  %start = extractvalue %Span %cell, 0
  %end = extractvalue %Span %cell, 1
  %is_bytes = icmp ne ptr %start, null
  br i1 %is_bytes, label %check_empty, label %raise

check_empty:
  %is_empty = icmp eq ptr %start, %end
  br i1 %is_empty, label %next_cell, label %open_list

open_list:
  %list = call %Span @read_field(ptr %start, ptr %end, i64 %kind)
  %list_start = extractvalue %Span %list, 0
  %list_end = extractvalue %Span %list, 1
  %is_usual = icmp eq ptr %list_end, %end
  br i1 %is_usual, label %next_item, label %unusual

next_item:
  %at = phi ptr [ %list_start, %open_list ], [ %item_end, %read_item ]
  %so_far = phi i64 [ %total, %open_list ], [ %with_item, %read_item ]
  %at_end = icmp eq ptr %at, %end
  br i1 %at_end, label %next_cell, label %open_item

open_item:
  %item = call %Span @read_field(ptr %at, ptr %end, i64 1)
  %item_end = extractvalue %Span %item, 1
  %is_item = icmp ne ptr %item_end, null
  br i1 %is_item, label %read_item, label %unusual

read_item:
  %with_item = call i64 @append_values(%Span %item, i64 %kind, ptr %values, i64 %so_far)
  %appended = icmp sge i64 %with_item, 0
  br i1 %appended, label %next_item, label %stop

stop:
  ret i64 %with_item

unusual:
  ret i64 -2

raise:
  ret i64 -1

done:
  ret i64 %total
}

; Adds one string, or packed floats or integers, after `count` values. Returns the new count.
; Where `values` is null it only counts.
define internal i64 @append_values(%Span %item, i64 %kind, ptr %values, i64 %count) nounwind {
entry:
  %start = extractvalue %Span %item, 0
  %end = extractvalue %Span %item, 1
  %stores = icmp ne ptr %values, null
  switch i64 %kind, label %next_integer [ i64 1, label %string  i64 2, label %floats ]

string:
  %with_string = add i64 %count, 1
  br i1 %stores, label %store_string, label %string_done

store_string:
  %stored = call i1 @set_string(ptr %values, i64 %count, %Span %item)
  br i1 %stored, label %string_done, label %raise

string_done:
  ret i64 %with_string

floats:
  %size = call i64 @span_size(%Span %item)
  %float_count = lshr i64 %size, 2
  %with_floats = add i64 %count, %float_count
  %extra = and i64 %size, 3
  %whole = icmp eq i64 %extra, 0
  br i1 %whole, label %whole_floats, label %unusual

whole_floats:
  br i1 %stores, label %store_floats, label %floats_done

store_floats:
  %destination = getelementptr float, ptr %values, i64 %count
  call void @llvm.memcpy.p0.p0.i64(ptr %destination, ptr %start, i64 %size, i1 false)
  br label %floats_done

floats_done:
  ret i64 %with_floats

next_integer:
  %at = phi ptr [ %start, %entry ], [ %after, %integer ], [ %after, %store_integer ]
  %index = phi i64 [ %count, %entry ], [ %next_index, %integer ], [ %next_index, %store_integer ]
  %at_end = icmp eq ptr %at, %end
  br i1 %at_end, label %integers_done, label %read_integer

read_integer:
  %varint = call { i64, ptr } @read_varint(ptr %at, ptr %end)
  %after = extractvalue { i64, ptr } %varint, 1
  %is_valid = icmp ne ptr %after, null
  br i1 %is_valid, label %integer, label %unusual

integer:
  %next_index = add i64 %index, 1
  br i1 %stores, label %store_integer, label %next_integer

store_integer:
  %value = extractvalue { i64, ptr } %varint, 0
  %field = getelementptr i64, ptr %values, i64 %index
  store i64 %value, ptr %field
  br label %next_integer

integers_done:
  ret i64 %index

unusual:
  ret i64 -2

raise:
  ret i64 -1
}

define i64 @routine_unique(ptr %words) nounwind {
entry:
  %arguments = load { ptr, i64, ptr, i64, ptr, ptr }, ptr %words
  %keys = extractvalue { ptr, i64, ptr, i64, ptr, ptr } %arguments, 0
  %count = extractvalue { ptr, i64, ptr, i64, ptr, ptr } %arguments, 1
  %table = extractvalue { ptr, i64, ptr, i64, ptr, ptr } %arguments, 2
  %bits = extractvalue { ptr, i64, ptr, i64, ptr, ptr } %arguments, 3
  %distinct = extractvalue { ptr, i64, ptr, i64, ptr, ptr } %arguments, 4
  %numbers = extractvalue { ptr, i64, ptr, i64, ptr, ptr } %arguments, 5
  %shift = sub i64 64, %bits
  %mask = lshr i64 -1, %shift
  %allowed_collisions = shl i64 %count, 4
  br label %next_key

next_key:
  %index = phi i64 [ 0, %entry ], [ %next_index, %record ]
  %found = phi i64 [ 0, %entry ], [ %found_now, %record ]
  %budget = phi i64 [ %allowed_collisions, %entry ], [ %left, %record ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %hash, label %done

hash:
  %key_field = getelementptr i64, ptr %keys, i64 %index
  %key = load i64, ptr %key_field
  %mixed = mul i64 %key, u0x9E3779B97F4A7C15  ; 2^64 over the golden ratio
  %home = lshr i64 %mixed, %shift
  br label %probe

probe:
  ; A bucket holds 0, or one more than the number of a distinct key.
  %bucket = phi i64 [ %home, %hash ], [ %next_bucket, %collide ]
  %left = phi i64 [ %budget, %hash ], [ %fewer_left, %collide ]
  %bucket_field = getelementptr i64, ptr %table, i64 %bucket
  %occupant = load i64, ptr %bucket_field
  %is_free = icmp eq i64 %occupant, 0
  br i1 %is_free, label %insert, label %compare

compare:
  %old_number = sub i64 %occupant, 1
  %old_field = getelementptr i64, ptr %distinct, i64 %old_number
  %old_key = load i64, ptr %old_field
  %is_same = icmp eq i64 %old_key, %key
  br i1 %is_same, label %record, label %collide

collide:
  %following = add i64 %bucket, 1
  %next_bucket = and i64 %following, %mask
  %fewer_left = sub i64 %left, 1
  %may_go_on = icmp sge i64 %fewer_left, 0
  br i1 %may_go_on, label %probe, label %unusual

insert:
  %one_more = add i64 %found, 1
  store i64 %one_more, ptr %bucket_field
  %new_field = getelementptr i64, ptr %distinct, i64 %found
  store i64 %key, ptr %new_field
  br label %record

record:
  %number = phi i64 [ %old_number, %compare ], [ %found, %insert ]
  %found_now = phi i64 [ %found, %compare ], [ %one_more, %insert ]
  %number_field = getelementptr i64, ptr %numbers, i64 %index
  store i64 %number, ptr %number_field
  %next_index = add i64 %index, 1
  br label %next_key

unusual:
  ret i64 -2

done:
  ret i64 %found
}

define i64 @routine_fill_rows(ptr %words) nounwind {
entry:
  %arguments = load { ptr, i64, i64, i64, ptr, ptr, ptr }, ptr %words
  %indices = extractvalue { ptr, i64, i64, i64, ptr, ptr, ptr } %arguments, 0
  %count = extractvalue { ptr, i64, i64, i64, ptr, ptr, ptr } %arguments, 1
  %rank = extractvalue { ptr, i64, i64, i64, ptr, ptr, ptr } %arguments, 2
  %height = extractvalue { ptr, i64, i64, i64, ptr, ptr, ptr } %arguments, 3
  %filled = extractvalue { ptr, i64, i64, i64, ptr, ptr, ptr } %arguments, 4
  %is_empty = extractvalue { ptr, i64, i64, i64, ptr, ptr, ptr } %arguments, 5
  %positions = extractvalue { ptr, i64, i64, i64, ptr, ptr, ptr } %arguments, 6
  %index_bytes = shl i64 %rank, 3
  br label %next_row

next_row:
  %row = phi i64 [ 0, %entry ], [ %following_row, %close_row ], [ %following_row, %fill ]
  %row_start = phi i64 [ 0, %entry ], [ %read, %close_row ], [ %read, %fill ]
  %total = phi i64 [ 0, %entry ], [ %written, %close_row ], [ %next_written, %fill ]
  %following_row = add i64 %row, 1
  %more_rows = icmp slt i64 %row, %height
  br i1 %more_rows, label %next_index, label %done

next_index:
  %read = phi i64 [ %row_start, %next_row ], [ %next_read, %copy ]
  %written = phi i64 [ %total, %next_row ], [ %next_written, %copy ]
  %next_read = add i64 %read, 1
  %next_written = add i64 %written, 1
  %destination_offset = mul i64 %written, %rank
  %destination = getelementptr i64, ptr %filled, i64 %destination_offset
  %more = icmp slt i64 %read, %count
  br i1 %more, label %compare, label %close_row

compare:
  %source_offset = mul i64 %read, %rank
  %source = getelementptr i64, ptr %indices, i64 %source_offset
  %its_row = load i64, ptr %source
  %belongs = icmp eq i64 %its_row, %row
  br i1 %belongs, label %copy, label %close_row

copy:
  call void @llvm.memcpy.p0.p0.i64(ptr %destination, ptr %source, i64 %index_bytes, i1 false)
  %position = getelementptr i64, ptr %positions, i64 %read
  store i64 %written, ptr %position
  br label %next_index

close_row:
  %has_none = icmp eq i64 %read, %row_start
  %flag = zext i1 %has_none to i8
  %flag_field = getelementptr i8, ptr %is_empty, i64 %row
  store i8 %flag, ptr %flag_field
  br i1 %has_none, label %fill, label %next_row

fill:
  store i64 %row, ptr %destination
  br label %next_row

done:
  %all_in_order = icmp eq i64 %row_start, %count
  %result = select i1 %all_in_order, i64 %total, i64 -2
  ret i64 %result
}

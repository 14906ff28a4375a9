; FarmHash's Fingerprint64, which is TensorFlow's. frontends/tensorflow/host/farmhash.py is the same
; function in Python, with the same names. In hexadecimal the three constants are
; k0 = C3A5C85C97CB3127, k1 = B492B66FBE98F273 and k2 = 9AE16A3B2F90404F.

%Pair = type { i64, i64 }
%FarmState = type { i64, i64, i64, %Pair, %Pair }  ; x, y, z, v, w

define internal i64 @farmhash(ptr %data, i64 %size) nounwind {
entry:
  %doubled = shl i64 %size, 1
  %factor = add i64 %doubled, u0x9AE16A3B2F90404F
  %end = getelementptr i8, ptr %data, i64 %size
  %under_8 = icmp ult i64 %size, 8
  br i1 %under_8, label %short, label %words

short:
  %under_4 = icmp ult i64 %size, 4
  br i1 %under_4, label %tiny, label %from_4

tiny:
  %is_empty = icmp eq i64 %size, 0
  br i1 %is_empty, label %empty, label %from_1

empty:
  ret i64 u0x9AE16A3B2F90404F

from_1:
  %half = lshr i64 %size, 1
  %middle_at = getelementptr i8, ptr %data, i64 %half
  %last_at = getelementptr i8, ptr %end, i64 -1
  %first_byte = load i8, ptr %data
  %middle_byte = load i8, ptr %middle_at
  %last_byte = load i8, ptr %last_at
  %first.1 = zext i8 %first_byte to i64
  %middle.1 = zext i8 %middle_byte to i64
  %last.1 = zext i8 %last_byte to i64
  %middle.shifted = shl i64 %middle.1, 8
  %last.shifted = shl i64 %last.1, 2
  %front.1 = add i64 %first.1, %middle.shifted
  %back.1 = add i64 %size, %last.shifted
  %front.scaled = mul i64 %front.1, u0x9AE16A3B2F90404F
  %back.scaled = mul i64 %back.1, u0xC3A5C85C97CB3127
  %both.1 = xor i64 %front.scaled, %back.scaled
  %folded.1 = call i64 @farm_fold(i64 %both.1)
  %hash.1 = mul i64 %folded.1, u0x9AE16A3B2F90404F
  ret i64 %hash.1

from_4:
  %last_half_at = getelementptr i8, ptr %end, i64 -4
  %first_half = load i32, ptr %data, align 1
  %last_half = load i32, ptr %last_half_at, align 1
  %first.4 = zext i32 %first_half to i64
  %last.4 = zext i32 %last_half to i64
  %first.shifted = shl i64 %first.4, 3
  %front.4 = add i64 %size, %first.shifted
  %hash.4 = call i64 @farm_mix(i64 %front.4, i64 %last.4, i64 %factor)
  ret i64 %hash.4

words:
  %first = call i64 @farm_word(ptr %data, i64 0)
  %last = call i64 @farm_word(ptr %end, i64 -1)
  %up_to_16 = icmp ule i64 %size, 16
  br i1 %up_to_16, label %from_8, label %over_16

from_8:
  %a.8 = add i64 %first, u0x9AE16A3B2F90404F
  %last.rotated = call i64 @llvm.fshr.i64(i64 %last, i64 %last, i64 37)
  %last.scaled = mul i64 %last.rotated, %factor
  %front.8 = add i64 %last.scaled, %a.8
  %a.rotated = call i64 @llvm.fshr.i64(i64 %a.8, i64 %a.8, i64 25)
  %sum.8 = add i64 %a.rotated, %last
  %back.8 = mul i64 %sum.8, %factor
  %hash.8 = call i64 @farm_mix(i64 %front.8, i64 %back.8, i64 %factor)
  ret i64 %hash.8

over_16:
  %over_64 = icmp ugt i64 %size, 64
  br i1 %over_64, label %long, label %from_17

from_17:
  %up_to_32 = icmp ule i64 %size, 32
  %k = select i1 %up_to_32, i64 u0xB492B66FBE98F273, i64 u0x9AE16A3B2F90404F
  %a = mul i64 %first, %k
  %b = call i64 @farm_word(ptr %data, i64 1)
  %c = mul i64 %last, %factor
  %second_last = call i64 @farm_word(ptr %end, i64 -2)
  %d = mul i64 %second_last, u0x9AE16A3B2F90404F
  %outer = call %Pair @farm_four(i64 %a, i64 %b, i64 %c, i64 %d, i64 u0x9AE16A3B2F90404F, i64 %factor)
  %y = extractvalue %Pair %outer, 0
  %z = extractvalue %Pair %outer, 1
  br i1 %up_to_32, label %done_17, label %from_33

done_17:
  ret i64 %z

from_33:
  %third = call i64 @farm_word(ptr %data, i64 2)
  %e = mul i64 %third, %factor
  %f = call i64 @farm_word(ptr %data, i64 3)
  %fourth_last = call i64 @farm_word(ptr %end, i64 -4)
  %third_last = call i64 @farm_word(ptr %end, i64 -3)
  %g.sum = add i64 %y, %fourth_last
  %h.sum = add i64 %z, %third_last
  %g = mul i64 %g.sum, %factor
  %h = mul i64 %h.sum, %factor
  %inner = call %Pair @farm_four(i64 %e, i64 %f, i64 %g, i64 %h, i64 %a, i64 %factor)
  %hash.33 = extractvalue %Pair %inner, 1
  ret i64 %hash.33

long:
  %hash = call i64 @farm_long(ptr %data, i64 %size, i64 %first)
  ret i64 %hash
}

define internal i64 @farm_long(ptr %data, i64 %size, i64 %first) nounwind {
entry:
  %seeded_x = mul i64 81, u0x9AE16A3B2F90404F
  %x.0 = add i64 %seeded_x, %first
  %seeded_y = mul i64 81, u0xB492B66FBE98F273
  %y.0 = add i64 %seeded_y, 113
  %y.scaled = mul i64 %y.0, u0x9AE16A3B2F90404F
  %y.offset = add i64 %y.scaled, 113
  %y.folded = call i64 @farm_fold(i64 %y.offset)
  %z.0 = mul i64 %y.folded, u0x9AE16A3B2F90404F
  %with_x = insertvalue %FarmState zeroinitializer, i64 %x.0, 0
  %with_y = insertvalue %FarmState %with_x, i64 %y.0, 1
  %initial = insertvalue %FarmState %with_y, i64 %z.0, 2
  %last_offset = sub i64 %size, 64
  %last_block = getelementptr i8, ptr %data, i64 %last_offset
  br label %block

block:
  %at = phi ptr [ %data, %entry ], [ %next, %block ]
  %before = phi %FarmState [ %initial, %entry ], [ %state, %block ]
  %state = call %FarmState @farm_block(%FarmState %before, ptr %at, i64 u0xB492B66FBE98F273, i64 1)
  %next = getelementptr i8, ptr %at, i64 64
  %more = icmp ult ptr %next, %last_block
  br i1 %more, label %block, label %finish

finish:
  %z.1 = extractvalue %FarmState %state, 2
  %v0.1 = extractvalue %FarmState %state, 3, 0
  %w0.1 = extractvalue %FarmState %state, 4, 0
  %low_byte = and i64 %z.1, 255
  %doubled = shl i64 %low_byte, 1
  %factor = add i64 %doubled, u0xB492B66FBE98F273
  %last_index = sub i64 %size, 1
  %tail = and i64 %last_index, 63
  %w0.2 = add i64 %w0.1, %tail
  %v0.2 = add i64 %v0.1, %w0.2
  %w0.3 = add i64 %w0.2, %v0.2
  %with_v = insertvalue %FarmState %state, i64 %v0.2, 3, 0
  %with_w = insertvalue %FarmState %with_v, i64 %w0.3, 4, 0
  %final = call %FarmState @farm_block(%FarmState %with_w, ptr %last_block, i64 %factor, i64 9)
  %x = extractvalue %FarmState %final, 0
  %y = extractvalue %FarmState %final, 1
  %z = extractvalue %FarmState %final, 2
  %v0 = extractvalue %FarmState %final, 3, 0
  %v1 = extractvalue %FarmState %final, 3, 1
  %w0 = extractvalue %FarmState %final, 4, 0
  %w1 = extractvalue %FarmState %final, 4, 1
  %firsts = call i64 @farm_mix(i64 %v0, i64 %w0, i64 %factor)
  %seconds = call i64 @farm_mix(i64 %v1, i64 %w1, i64 %factor)
  %folded = call i64 @farm_fold(i64 %y)
  %scaled = mul i64 %folded, u0xC3A5C85C97CB3127
  %front = call i64 @farm_sum(i64 %firsts, i64 %scaled, i64 %z)
  %back = add i64 %seconds, %x
  %hash = call i64 @farm_mix(i64 %front, i64 %back, i64 %factor)
  ret i64 %hash
}

define internal %FarmState @farm_block(%FarmState %state, ptr %at, i64 %factor, i64 %weight) nounwind {
  %x = extractvalue %FarmState %state, 0
  %y = extractvalue %FarmState %state, 1
  %z = extractvalue %FarmState %state, 2
  %v0 = extractvalue %FarmState %state, 3, 0
  %v1 = extractvalue %FarmState %state, 3, 1
  %w0 = extractvalue %FarmState %state, 4, 0
  %w1 = extractvalue %FarmState %state, 4, 1
  %word1 = call i64 @farm_word(ptr %at, i64 1)
  %word2 = call i64 @farm_word(ptr %at, i64 2)
  %word5 = call i64 @farm_word(ptr %at, i64 5)
  %word6 = call i64 @farm_word(ptr %at, i64 6)
  %xy = add i64 %x, %y
  %x.sum = call i64 @farm_sum(i64 %xy, i64 %v0, i64 %word1)
  %x.rotated = call i64 @llvm.fshr.i64(i64 %x.sum, i64 %x.sum, i64 37)
  %x.scaled = mul i64 %x.rotated, %factor
  %w1.weighted = mul i64 %w1, %weight
  %x.new = xor i64 %x.scaled, %w1.weighted
  %y.sum = call i64 @farm_sum(i64 %y, i64 %v1, i64 %word6)
  %y.rotated = call i64 @llvm.fshr.i64(i64 %y.sum, i64 %y.sum, i64 42)
  %y.scaled = mul i64 %y.rotated, %factor
  %v0.weighted = mul i64 %v0, %weight
  %y.new = call i64 @farm_sum(i64 %y.scaled, i64 %v0.weighted, i64 %word5)
  %z.sum = add i64 %z, %w0
  %z.rotated = call i64 @llvm.fshr.i64(i64 %z.sum, i64 %z.sum, i64 33)
  %z.new = mul i64 %z.rotated, %factor
  %v.a = mul i64 %v1, %factor
  %v.b = add i64 %x.new, %w0
  %v = call %Pair @farm_half_block(ptr %at, i64 %v.a, i64 %v.b)
  %second_half = getelementptr i8, ptr %at, i64 32
  %w.a = add i64 %z.new, %w1
  %w.b = add i64 %y.new, %word2
  %w = call %Pair @farm_half_block(ptr %second_half, i64 %w.a, i64 %w.b)
  ; x and z change places.
  %with_x = insertvalue %FarmState poison, i64 %z.new, 0
  %with_y = insertvalue %FarmState %with_x, i64 %y.new, 1
  %with_z = insertvalue %FarmState %with_y, i64 %x.new, 2
  %with_v = insertvalue %FarmState %with_z, %Pair %v, 3
  %result = insertvalue %FarmState %with_v, %Pair %w, 4
  ret %FarmState %result
}

define internal %Pair @farm_half_block(ptr %at, i64 %a, i64 %b) nounwind {
  %word0 = call i64 @farm_word(ptr %at, i64 0)
  %word1 = call i64 @farm_word(ptr %at, i64 1)
  %word2 = call i64 @farm_word(ptr %at, i64 2)
  %word3 = call i64 @farm_word(ptr %at, i64 3)
  %start = add i64 %a, %word0
  %total = call i64 @farm_sum(i64 %start, i64 %word1, i64 %word2)
  %b.sum = call i64 @farm_sum(i64 %b, i64 %start, i64 %word3)
  %b.rotated = call i64 @llvm.fshr.i64(i64 %b.sum, i64 %b.sum, i64 21)
  %total.rotated = call i64 @llvm.fshr.i64(i64 %total, i64 %total, i64 44)
  %first = add i64 %total, %word3
  %second = call i64 @farm_sum(i64 %b.rotated, i64 %total.rotated, i64 %start)
  %half = insertvalue %Pair poison, i64 %first, 0
  %result = insertvalue %Pair %half, i64 %second, 1
  ret %Pair %result
}

define internal %Pair @farm_four(i64 %a, i64 %b, i64 %c, i64 %d, i64 %seed, i64 %factor) nounwind {
  %ab = add i64 %a, %b
  %ab.rotated = call i64 @llvm.fshr.i64(i64 %ab, i64 %ab, i64 43)
  %c.rotated = call i64 @llvm.fshr.i64(i64 %c, i64 %c, i64 30)
  %front = call i64 @farm_sum(i64 %ab.rotated, i64 %c.rotated, i64 %d)
  %seeded = add i64 %b, %seed
  %seeded.rotated = call i64 @llvm.fshr.i64(i64 %seeded, i64 %seeded, i64 18)
  %back = call i64 @farm_sum(i64 %a, i64 %seeded.rotated, i64 %c)
  %mixed = call i64 @farm_mix(i64 %front, i64 %back, i64 %factor)
  %half = insertvalue %Pair poison, i64 %front, 0
  %result = insertvalue %Pair %half, i64 %mixed, 1
  ret %Pair %result
}

define internal i64 @farm_mix(i64 %u, i64 %v, i64 %factor) nounwind {
  %uv = xor i64 %u, %v
  %a.scaled = mul i64 %uv, %factor
  %a = call i64 @farm_fold(i64 %a.scaled)
  %va = xor i64 %v, %a
  %b.scaled = mul i64 %va, %factor
  %b = call i64 @farm_fold(i64 %b.scaled)
  %result = mul i64 %b, %factor
  ret i64 %result
}

define internal i64 @farm_fold(i64 %word) nounwind {
  %high = lshr i64 %word, 47
  %result = xor i64 %word, %high
  ret i64 %result
}

define internal i64 @farm_sum(i64 %a, i64 %b, i64 %c) nounwind {
  %ab = add i64 %a, %b
  %result = add i64 %ab, %c
  ret i64 %result
}

define internal i64 @farm_word(ptr %base, i64 %index) nounwind {
  %at = getelementptr i64, ptr %base, i64 %index
  %word = load i64, ptr %at, align 1
  ret i64 %word
}

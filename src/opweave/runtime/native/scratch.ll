; Working memory for kernels, so that they run on a thread whose stack is small.

; The thread-specific key plus one, or 0 before the first use.
@scratch_key = internal global i64 0

; Returns this thread's block, aligned to a cache line. Every caller asks for the same size. Pages
; take memory only once they are written, and the block is freed when the thread ends.
define ptr @ow_scratch(i64 %bytes) nounwind {
entry:
  %made = alloca i64
  %known = load atomic i64, ptr @scratch_key acquire, align 8
  %is_first = icmp eq i64 %known, 0
  br i1 %is_first, label %make_key, label %look

make_key:
  store i64 0, ptr %made  ; A key has 32 bits on Linux and 64 on macOS.
  call i32 @pthread_key_create(ptr %made, ptr @free)
  %new_key = load i64, ptr %made
  %new = add i64 %new_key, 1
  cmpxchg ptr @scratch_key, i64 0, i64 %new acq_rel acquire  ; The loser's key stays unused.
  %winner = load atomic i64, ptr @scratch_key acquire, align 8
  br label %look

look:
  %stored = phi i64 [ %known, %entry ], [ %winner, %make_key ]
  %key = sub i64 %stored, 1
  %block = call ptr @pthread_getspecific(i64 %key)
  %is_missing = icmp eq ptr %block, null
  br i1 %is_missing, label %allocate, label %done

allocate:
  %fresh = call ptr @aligned_alloc(i64 64, i64 %bytes)
  call i32 @pthread_setspecific(i64 %key, ptr %fresh)
  ret ptr %fresh

done:
  ret ptr %block
}

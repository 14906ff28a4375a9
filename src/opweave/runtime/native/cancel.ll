; Stopping a call. A region that gets a nonzero answer returns -1 without asking again.

; The host may set these: the thread-specific key, plus one, whose value is the address of a word
; that cancels the thread's calls; and a function that tells whether a signal has stopped the call.
@cancel_key = global i64 0
@signal_check = global ptr null

define i32 @ow_cancelled() nounwind {
entry:
  %stored = load i64, ptr @cancel_key
  %has_key = icmp ne i64 %stored, 0
  br i1 %has_key, label %find_token, label %carry_on

find_token:
  %key = sub i64 %stored, 1
  %token = call ptr @pthread_getspecific(i64 %key)
  %has_token = icmp ne ptr %token, null
  br i1 %has_token, label %check_token, label %carry_on

check_token:
  %word = load atomic i64, ptr %token monotonic, align 8
  %cancelled = icmp ne i64 %word, 0
  %answer = zext i1 %cancelled to i32
  ret i32 %answer

carry_on:
  ret i32 0
}

; The same, and also whether a signal has stopped the call.
define i32 @ow_interrupted() nounwind {
entry:
  %cancelled = call i32 @ow_cancelled()
  %check = load ptr, ptr @signal_check
  %is_running = icmp eq i32 %cancelled, 0
  %has_check = icmp ne ptr %check, null
  %must_ask = and i1 %is_running, %has_check
  br i1 %must_ask, label %ask, label %done

ask:
  %signalled = call i32 %check()
  ret i32 %signalled

done:
  ret i32 %cancelled
}

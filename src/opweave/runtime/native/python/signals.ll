@main_thread = global i64 0  ; Set by gate.py.
@next_signal_check = internal global i64 0

; Runs Python's signal handlers now and then, and returns nonzero if one raised an exception.
; The GIL may be held or not.
define i32 @check_signals() nounwind {
entry:
  ; Python runs handlers on the main thread only, so no other needs to wait for the GIL.
  %thread = call i64 @PyThread_get_thread_ident()
  %main = load i64, ptr @main_thread
  %is_main = icmp eq i64 %thread, %main
  br i1 %is_main, label %check_time, label %carry_on

check_time:
  %now = call i64 @ow_clock()
  %due_at = load i64, ptr @next_signal_check
  %due = icmp sge i64 %now, %due_at
  br i1 %due, label %run_handlers, label %carry_on

run_handlers:
  %gil = call i32 @PyGILState_Ensure()
  %raised = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %gil)
  ; A busy Python thread gives up the GIL after 5 ms, so a check every 50 ms costs at most a tenth.
  %checked_at = call i64 @ow_clock()
  %next = add i64 %checked_at, 50000000
  store i64 %next, ptr @next_signal_check
  ret i32 %raised

carry_on:
  ret i32 0
}

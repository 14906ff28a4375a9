; The thread pool: a parallel loop with work stealing. threads.ll has its system calls.
;
; Each thread has a slot. Workers have the slots 1, 2, ..., and the callers of the moment have
; 0, -1, ... A caller recruits its share of the workers, and splits the job's indices into equal
; ranges, one for each slot of that team. A thread claims indices from the front of its own range,
; and then from the back of others: a caller within its team, a worker from any slot.
;
; A job lasts until every claimed task is reported finished, so a slot's job is stable from a
; successful claim until that report, and is read only then. A claim that was prepared during one
; job and succeeds during a later one is therefore a sound claim on the later. The caller itself
; visits every range of its team, so it never waits for a worker that has claimed nothing.
;
; In a short, balanced job only two cache lines move for each worker: its range and the caller's
; count of finished tasks. To keep it so, a thread spins 32 times, about a microsecond, before it
; looks at other slots. Spin counts are estimates from the cost of a cache miss and a system call.

; The C library's types are opaque, so each gets the most room that any supported one needs.
%Thread = type {
  [8 x i64],  ; 0: pthread_mutex_t
  [6 x i64],  ; 1: pthread_cond_t
  ptr,        ; 2: pthread_t
  i32,        ; 3: 1 while a worker may hold a task.
  i32         ; 4: 1 while a caller is changing this worker's affinity.
}
; Four parts of 128 bytes, which is a cache line on Apple's processors and a prefetched pair on x86.
%Slot = type {
  i64,         ; 0: The unclaimed range: next index in the low half, end in the high half.
  ptr,         ; 1: task
  ptr,         ; 2: context
  ptr,         ; 3: The slot of the job's caller.
  [12 x i64],
  i64,         ; 5: Tasks that workers have finished, over all jobs: a reset would move the line.
  i64,         ; 6: 1 while the thread sleeps or is about to.
  [14 x i64],
  i64,         ; 8: 1 while a caller has the slot.
  i64,         ; 9: 0 before first use, then 1, or -1 if the system refused the thread.
  [14 x i64],
  %Thread      ; 11
}

; Slot 0 is in the middle. pool.py fills in its address, and the other words that start with "$".
@slot_array = internal global [$CAPACITY x %Slot] zeroinitializer, align 128
; How many threads have lately been calling at once, and when that was last seen. Each of them
; fills a core, so only the workers up to ow_threads() - @callers take part.
@callers = internal global i64 1, align 128
@callers_seen_at = internal global i64 0, align 128
; A pthread key, or -1. A thread whose value is not null keeps its jobs to itself.
@ow_alone_key = global i64 -1

; Runs task(context, index, thread) for each index below count, and returns when all are done.
; Tasks of one job that run at the same time get different threads, below ow_threads().
define void @ow_parallel(ptr %task, ptr %context, i64 %count) nounwind {
entry:
  %threads = call i64 @ow_threads()
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %several = icmp sgt i64 %useful, 1
  %fits_range = icmp ule i64 %count, 4294967295
  %divisible = and i1 %several, %fits_range
  br i1 %divisible, label %check_thread, label %alone

check_thread:
  %works_alone = call i1 @works_alone()
  br i1 %works_alone, label %alone, label %find_slot

find_slot:
  %rank = phi i64 [ 0, %check_thread ], [ %next_rank, %next_slot ]
  %number = sub i64 0, %rank
  %slot = getelementptr %Slot, ptr $SLOTS, i64 %number
  %taken = call i1 @take_slot(ptr %slot)
  br i1 %taken, label %share, label %next_slot

next_slot:
  %next_rank = add i64 %rank, 1
  %cores_left = icmp slt i64 %next_rank, %threads
  br i1 %cores_left, label %find_slot, label %alone

share:
  call void @run_job(ptr %slot, i64 %rank, i64 %threads, ptr %task, ptr %context, i64 %count)
  call void @release_slots(i64 %number, i64 1)
  br label %done

alone:
  %index = phi i64 [ 0, %entry ], [ 0, %check_thread ], [ 0, %next_slot ], [ %next, %run ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %run, label %done

run:
  call void %task(ptr %context, i64 %index, i64 0)
  %next = add i64 %index, 1
  br label %alone

done:
  ret void
}

define internal void @run_job(
  ptr %caller, i64 %rank, i64 %threads, ptr %task, ptr %context, i64 %count
) nounwind {
  call void @prepare_slot(ptr %caller, i64 0)
  ; The caller of each rank has its own run of workers, which so keep its data in their caches.
  %callers = call i64 @count_callers(i64 %rank)
  %spare = sub i64 %threads, %callers
  %workers = call i64 @llvm.smax.i64(i64 %spare, i64 0)
  %scaled_start = mul i64 %rank, %workers
  %scaled_end = add i64 %scaled_start, %workers
  %start = udiv i64 %scaled_start, %callers
  %end = udiv i64 %scaled_end, %callers
  %share = sub i64 %end, %start
  %other_tasks = sub i64 %count, 1
  %wanted = call i64 @llvm.umin.i64(i64 %share, i64 %other_tasks)
  %first = add i64 %start, 1
  %helpers = call i64 @recruit(i64 %first, i64 %wanted)

  %finished_field = getelementptr %Slot, ptr %caller, i64 0, i32 5
  %finished_before = load atomic i64, ptr %finished_field monotonic, align 8
  call void @split_work(ptr %caller, i64 %first, i64 %helpers, ptr %task, ptr %context, i64 %count)
  call void @wake_workers(i64 %first, i64 %helpers)
  %started_at = call i64 @ow_clock()
  %own = call i64 @run_range(ptr %caller, i1 true, i64 0)
  %left = sub i64 %count, %own
  %goal = add i64 %finished_before, %left
  call void @finish_job(ptr %caller, i64 %first, i64 %helpers, i64 %goal, i64 %started_at, i64 %own)
  call void @release_slots(i64 %first, i64 %helpers)
  ret void
}

; Returns the number of callers, given that `rank` others were inside a job when this one came.
; A caller still counts for 2 ms, which spans its serial kernels and the gaps between its calls.
define internal i64 @count_callers(i64 %rank) nounwind {
entry:
  %present = add i64 %rank, 1
  %recent = load atomic i64, ptr @callers monotonic, align 8
  %most = call i64 @llvm.smax.i64(i64 %present, i64 %recent)
  %only_one = icmp eq i64 %most, 1
  br i1 %only_one, label %keep, label %check_time

check_time:
  %now = call i64 @ow_clock()
  %confirmed = icmp sge i64 %present, %recent
  br i1 %confirmed, label %update, label %check_age

check_age:
  %seen_at = load atomic i64, ptr @callers_seen_at monotonic, align 8
  %age = sub i64 %now, %seen_at
  %expired = icmp sgt i64 %age, 2000000
  br i1 %expired, label %check_last, label %keep

check_last:
  %last = sub i64 1, %recent
  %taken_field = getelementptr %Slot, ptr $SLOTS, i64 %last, i32 8
  %taken = load atomic i64, ptr %taken_field monotonic, align 8
  %in_long_job = icmp ne i64 %taken, 0
  br i1 %in_long_job, label %keep, label %update

update:
  store atomic i64 %now, ptr @callers_seen_at monotonic, align 8
  store atomic i64 %present, ptr @callers monotonic, align 8
  ret i64 %present

keep:
  ret i64 %most
}

define internal i1 @take_slot(ptr %slot) nounwind {
  %field = getelementptr %Slot, ptr %slot, i64 0, i32 8
  %was_taken = atomicrmw xchg ptr %field, i64 1 acquire
  %success = icmp eq i64 %was_taken, 0
  ret i1 %success
}

define internal void @release_slots(i64 %first, i64 %count) nounwind {
entry:
  %end = add i64 %first, %count
  br label %check

check:
  %number = phi i64 [ %first, %entry ], [ %next, %release ]
  %more = icmp slt i64 %number, %end
  br i1 %more, label %release, label %done

release:
  %field = getelementptr %Slot, ptr $SLOTS, i64 %number, i32 8
  store atomic i64 0, ptr %field release, align 8
  %next = add i64 %number, 1
  br label %check

done:
  ret void
}

; Takes up to `wanted` consecutive workers' slots, and returns how many it got.
define internal i64 @recruit(i64 %first, i64 %wanted) nounwind {
entry:
  br label %check

check:
  %helpers = phi i64 [ 0, %entry ], [ %more_helpers, %start ]
  %more = icmp ult i64 %helpers, %wanted
  br i1 %more, label %take, label %done

take:
  %worker = add i64 %first, %helpers
  %slot = getelementptr %Slot, ptr $SLOTS, i64 %worker
  %taken = call i1 @take_slot(ptr %slot)
  br i1 %taken, label %start, label %done

start:
  call void @prepare_slot(ptr %slot, i64 %worker)
  %more_helpers = add i64 %helpers, 1
  br label %check

done:
  ret i64 %helpers
}

; Fills the team's slots, the caller's first. The first count % size of them get one index more.
define internal void @split_work(
  ptr %caller, i64 %first, i64 %helpers, ptr %task, ptr %context, i64 %count
) nounwind {
entry:
  %size = add i64 %helpers, 1
  %share = udiv i64 %count, %size
  %extra = urem i64 %count, %size
  br label %fill

fill:
  %member = phi i64 [ 0, %entry ], [ %next_member, %fill ]
  %slot = phi ptr [ %caller, %entry ], [ %next_slot, %fill ]
  %begin = phi i64 [ 0, %entry ], [ %end, %fill ]
  %gets_extra = icmp ult i64 %member, %extra
  %one_more = zext i1 %gets_extra to i64
  %length = add i64 %share, %one_more
  %end = add i64 %begin, %length
  %high = shl i64 %end, 32
  %range = or i64 %high, %begin
  %task_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %context_field = getelementptr %Slot, ptr %slot, i64 0, i32 2
  %caller_field = getelementptr %Slot, ptr %slot, i64 0, i32 3
  store ptr %task, ptr %task_field
  store ptr %context, ptr %context_field
  store ptr %caller, ptr %caller_field
  store atomic i64 %range, ptr %slot release, align 8
  %next_worker = add i64 %first, %member
  %next_slot = getelementptr %Slot, ptr $SLOTS, i64 %next_worker
  %next_member = add i64 %member, 1
  %more = icmp ult i64 %next_member, %size
  br i1 %more, label %fill, label %done

done:
  ret void
}

define internal void @wake_workers(i64 %first, i64 %helpers) nounwind {
entry:
  fence seq_cst
  %end = add i64 %first, %helpers
  br label %check

check:
  %worker = phi i64 [ %first, %entry ], [ %next, %wake ]
  %more = icmp ult i64 %worker, %end
  br i1 %more, label %wake, label %done

wake:
  %slot = getelementptr %Slot, ptr $SLOTS, i64 %worker
  call i1 @wake(ptr %slot)
  %next = add i64 %worker, 1
  br label %check

done:
  ret void
}

; Claims and runs tasks from a slot until it is empty. Returns how many it ran.
define internal i64 @run_range(ptr %slot, i1 %from_front, i64 %thread) nounwind {
entry:
  %task_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %context_field = getelementptr %Slot, ptr %slot, i64 0, i32 2
  %step = select i1 %from_front, i64 1, i64 -4294967296  ; next + 1, or end - 1
  br label %look

look:
  %ran = phi i64 [ 0, %entry ], [ %ran, %claim ], [ %ran_more, %run ]
  %range = load atomic i64, ptr %slot monotonic, align 8
  %next = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %next, %end
  br i1 %any, label %claim, label %done

claim:
  %rest = add i64 %range, %step
  %attempt = cmpxchg ptr %slot, i64 %range, i64 %rest acquire monotonic
  %claimed = extractvalue { i64, i1 } %attempt, 1
  br i1 %claimed, label %run, label %look

run:
  %last = sub i64 %end, 1
  %index = select i1 %from_front, i64 %next, i64 %last
  %task = load ptr, ptr %task_field
  %context = load ptr, ptr %context_field
  call void %task(ptr %context, i64 %index, i64 %thread)
  %ran_more = add i64 %ran, 1
  br label %look

done:
  ret i64 %ran
}

; The caller's wait for its count of finished tasks to reach the goal, less what it steals meanwhile.
define internal void @finish_job(
  ptr %caller, i64 %first, i64 %helpers, i64 %first_goal, i64 %started_at, i64 %own
) nounwind {
entry:
  %end = add i64 %first, %helpers
  %balanced = call i1 @spin_until_finished(ptr %caller, i64 %first_goal, i64 32)
  br i1 %balanced, label %done, label %choose

choose:
  %victim = phi i64 [ %first, %entry ], [ %next_victim, %steal ]
  %goal = phi i64 [ %first_goal, %entry ], [ %lower_goal, %steal ]
  %unvisited = icmp ult i64 %victim, %end
  br i1 %unvisited, label %steal, label %all_claimed

steal:
  %slot = getelementptr %Slot, ptr $SLOTS, i64 %victim
  %stolen = call i64 @run_range(ptr %slot, i1 false, i64 0)
  %lower_goal = sub i64 %goal, %stolen
  %next_victim = add i64 %victim, 1
  %stolen_last = call i1 @spin_until_finished(ptr %caller, i64 %lower_goal, i64 0)
  br i1 %stolen_last, label %done, label %choose

all_claimed:
  ; A worker that takes twice the caller's time for a task, and 30 us more, has probably lost its
  ; core. Yielding here would be worse than waiting: it gives a whole time slice to another process.
  %idle_since = call i64 @ow_clock()
  %busy_for = sub i64 %idle_since, %started_at
  %all_stolen = sub i64 %first_goal, %goal
  %ran = add i64 %own, %all_stolen
  %tasks = call i64 @llvm.umax.i64(i64 %ran, i64 1)
  %task_time = udiv i64 %busy_for, %tasks
  %two_tasks = shl i64 %task_time, 1
  %patience = add i64 %two_tasks, 30000
  %deadline = add i64 %idle_since, %patience
  br label %spin

spin:
  %finished = call i1 @spin_until_finished(ptr %caller, i64 %goal, i64 64)
  br i1 %finished, label %done, label %check_time

check_time:
  %now = call i64 @ow_clock()
  %spin_expired = icmp sgt i64 %now, %deadline
  br i1 %spin_expired, label %sleep, label %spin

sleep:
  call void @announce_sleep(ptr %caller)
  %finished_since = call i1 @spin_until_finished(ptr %caller, i64 %goal, i64 0)
  br i1 %finished_since, label %cancel, label %block

cancel:
  call void @cancel_sleep(ptr %caller)
  br label %done

block:
  call void @sleep_and_lend_core(ptr %caller)
  br label %spin

done:
  ret void
}

define internal i1 @spin_until_finished(ptr %caller, i64 %goal, i64 %limit) nounwind {
entry:
  %field = getelementptr %Slot, ptr %caller, i64 0, i32 5
  br label %look

look:
  %spins = phi i64 [ 0, %entry ], [ %more_spins, %spin ]
  %finished = load atomic i64, ptr %field acquire, align 8
  %complete = icmp eq i64 %finished, %goal
  %spent = icmp eq i64 %spins, %limit
  %stop = or i1 %complete, %spent
  br i1 %stop, label %done, label %spin

spin:
  $SPIN_HINT
  %more_spins = add i64 %spins, 1
  br label %look

done:
  ret i1 %complete
}

; A worker's whole life.
define internal ptr @work(ptr %argument) nounwind {
entry:
  %worker = ptrtoint ptr %argument to i64
  %slot = getelementptr %Slot, ptr $SLOTS, i64 %worker
  br label %own_range

own_range:
  call void @run_and_report(ptr %slot, i64 %worker)
  %next_job_at_once = call i1 @spin_for_work(ptr %slot, i64 32)
  br i1 %next_job_at_once, label %own_range, label %check_cores

check_cores:
  %threads = call i64 @ow_threads()
  %callers = load atomic i64, ptr @callers monotonic, align 8
  %last_worker = sub i64 %threads, %callers
  %has_core = icmp sle i64 %worker, %last_worker
  br i1 %has_core, label %steal, label %sleep

steal:
  call i1 @steal_work(i64 %worker, i64 %threads, i64 %callers)
  %idle_since = call i64 @ow_clock()
  br label %spin

spin:
  %has_work = call i1 @spin_for_work(ptr %slot, i64 128)
  br i1 %has_work, label %own_range, label %check_callers

check_callers:
  ; With one caller, new work always reaches this worker's own slot.
  %callers_now = load atomic i64, ptr @callers monotonic, align 8
  %several = icmp sgt i64 %callers_now, 1
  br i1 %several, label %check_others, label %check_time

check_others:
  %last_worker_now = sub i64 %threads, %callers_now
  %keeps_core = icmp sle i64 %worker, %last_worker_now
  br i1 %keeps_core, label %steal_again, label %sleep

steal_again:
  %stolen_again = call i1 @steal_work(i64 %worker, i64 %threads, i64 %callers_now)
  br i1 %stolen_again, label %own_range, label %check_time

check_time:
  %now = call i64 @ow_clock()
  %idle_for = sub i64 %now, %idle_since
  %spin_expired = icmp sgt i64 %idle_for, 500000
  br i1 %spin_expired, label %sleep, label %check_gap

check_gap:
  ; Gaps between kernels are shorter than this, so the caller may be waiting for this very core.
  %long_gap = icmp sgt i64 %idle_for, 50000
  br i1 %long_gap, label %yield, label %spin

yield:
  call i32 @sched_yield()
  br label %spin

sleep:
  call void @announce_sleep(ptr %slot)
  %work_came = call i1 @spin_for_work(ptr %slot, i64 0)
  br i1 %work_came, label %cancel, label %block

cancel:
  call void @cancel_sleep(ptr %slot)
  br label %own_range

block:
  call void @wait_for_wake(ptr %slot)
  br label %own_range
}

; Runs what it can claim from a slot, and tells that job's caller. Returns whether it ran anything.
define internal i1 @run_and_report(ptr %slot, i64 %worker) nounwind {
entry:
  %any = call i1 @spin_for_work(ptr %slot, i64 0)
  br i1 %any, label %run, label %nothing

run:
  %own_slot = getelementptr %Slot, ptr $SLOTS, i64 %worker
  %working = getelementptr %Slot, ptr %own_slot, i64 0, i32 11, i32 3
  store atomic i32 1, ptr %working monotonic, align 4
  %is_own = icmp eq ptr %slot, %own_slot
  %ran = call i64 @run_range(ptr %slot, i1 %is_own, i64 %worker)
  %claimed = icmp ne i64 %ran, 0
  br i1 %claimed, label %report, label %done

report:
  %caller_field = getelementptr %Slot, ptr %slot, i64 0, i32 3
  %caller = load ptr, ptr %caller_field
  %finished_field = getelementptr %Slot, ptr %caller, i64 0, i32 5
  atomicrmw add ptr %finished_field, i64 %ran seq_cst
  %was_asleep = call i1 @wake(ptr %caller)
  br i1 %was_asleep, label %yield, label %done

yield:
  call i32 @sched_yield()  ; The caller may have lent its core to this thread.
  br label %done

done:
  store atomic i32 0, ptr %working monotonic, align 4
  ret i1 %claimed

nothing:
  ret i1 false
}

; Visits each other slot in turn, unless a new job gives this worker a range of its own.
define internal i1 @steal_work(i64 %worker, i64 %threads, i64 %callers) nounwind {
entry:
  %own_slot = getelementptr %Slot, ptr $SLOTS, i64 %worker
  %lowest = sub i64 1, %callers
  br label %choose

choose:
  %previous = phi i64 [ %worker, %entry ], [ %victim, %steal ]
  %any = phi i1 [ false, %entry ], [ %any_now, %steal ]
  %following = add i64 %previous, 1
  %wraps = icmp sge i64 %following, %threads
  %victim = select i1 %wraps, i64 %lowest, i64 %following
  %visited_all = icmp eq i64 %victim, %worker
  %has_work = call i1 @spin_for_work(ptr %own_slot, i64 0)
  %stop = or i1 %visited_all, %has_work
  br i1 %stop, label %done, label %steal

steal:
  %slot = getelementptr %Slot, ptr $SLOTS, i64 %victim
  %stolen = call i1 @run_and_report(ptr %slot, i64 %worker)
  %any_now = or i1 %any, %stolen
  br label %choose

done:
  ret i1 %any
}

define internal i1 @spin_for_work(ptr %slot, i64 %limit) nounwind {
entry:
  br label %look

look:
  %spins = phi i64 [ 0, %entry ], [ %more_spins, %spin ]
  %range = load atomic i64, ptr %slot monotonic, align 8
  %next = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %has_work = icmp ult i64 %next, %end
  %spent = icmp eq i64 %spins, %limit
  %stop = or i1 %has_work, %spent
  br i1 %stop, label %done, label %spin

spin:
  $SPIN_HINT
  %more_spins = add i64 %spins, 1
  br label %look

done:
  ret i1 %has_work
}

; The pool's threads: how many, how they start, sleep and wake, and what a fork does to them.
; It continues pool.ll, and needs only the C library of Linux or macOS.

%CpuSet = type [16 x i64]

declare ptr @dlsym(ptr, ptr)
declare i32 @fclose(ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i64 @atol(ptr)
declare ptr @getenv(ptr)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare ptr @pthread_self()
declare i32 @sched_yield()
declare i64 @sysconf(i32)

@thread_count = internal global i64 0  ; 0 until it is set or first asked for.
@system_is_set_up = internal global i64 0
; Functions that only some C libraries have. Looking them up lets one object file link with any.
@get_affinity = internal global ptr null
@set_affinity = internal global ptr null
@get_cpu = internal global ptr null
@get_cpu_clock = internal global ptr null
@read_clock = internal global ptr null

@name.get_affinity = private constant [23 x i8] c"pthread_getaffinity_np\00"
@name.set_affinity = private constant [23 x i8] c"pthread_setaffinity_np\00"
@name.get_cpu = private constant [13 x i8] c"sched_getcpu\00"
@name.get_cpu_clock = private constant [22 x i8] c"pthread_getcpuclockid\00"
@name.read_clock = private constant [14 x i8] c"clock_gettime\00"
@name.atfork = private constant [15 x i8] c"pthread_atfork\00"
@name.glibc_atfork = private constant [18 x i8] c"__register_atfork\00"
@name.threads = private constant [16 x i8] c"OPWEAVE_THREADS\00"
@quota.path = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@quota.mode = private constant [2 x i8] c"r\00"
@quota.format = private constant [8 x i8] c"%ld %ld\00"

; Returns how many threads can share a job, the caller included.
define i64 @ow_threads() nounwind {
entry:
  %count = load atomic i64, ptr @thread_count acquire, align 8
  %known = icmp ne i64 %count, 0
  br i1 %known, label %done, label %choose

choose:
  call void @ow_set_threads(i64 0)
  %chosen = load atomic i64, ptr @thread_count acquire, align 8
  ret i64 %chosen

done:
  ret i64 %count
}

; Sets that number, while no job is running. Zero means OPWEAVE_THREADS, or else the usable cores.
define void @ow_set_threads(i64 %wanted) nounwind {
entry:
  call void @set_up_system()
  %is_given = icmp sgt i64 %wanted, 0
  br i1 %is_given, label %set, label %default

default:
  %default_count = call i64 @default_threads()
  br label %set

set:
  %any_count = phi i64 [ %wanted, %entry ], [ %default_count, %default ]
  %positive = call i64 @llvm.smax.i64(i64 %any_count, i64 1)
  %count = call i64 @llvm.smin.i64(i64 %positive, i64 $MAX_THREADS)
  %before = atomicrmw xchg ptr @thread_count, i64 %count seq_cst
  br label %check

; Dismissed workers could still steal a task, under a thread number that is now too high.
check:
  %worker = phi i64 [ %count, %set ], [ %next, %advance ]
  %more = icmp slt i64 %worker, %before
  br i1 %more, label %look, label %done

look:
  %state_field = getelementptr %Slot, ptr $SLOTS, i64 %worker, i32 9
  %asleep_field = getelementptr %Slot, ptr $SLOTS, i64 %worker, i32 6
  %state = load atomic i64, ptr %state_field monotonic, align 8
  %asleep = load atomic i64, ptr %asleep_field acquire, align 8
  %is_awake = icmp sgt i64 %state, %asleep
  br i1 %is_awake, label %wait, label %advance

wait:
  call i32 @sched_yield()
  br label %look

advance:
  %next = add i64 %worker, 1
  br label %check

done:
  ret void
}

define internal i64 @default_threads() nounwind {
entry:
  %cpus = alloca %CpuSet
  %quota_field = alloca i64
  %period_field = alloca i64
  %text = call ptr @getenv(ptr @name.threads)
  %is_set = icmp ne ptr %text, null
  br i1 %is_set, label %parse, label %check_system

parse:
  %number = call i64 @atol(ptr %text)
  %is_valid = icmp sgt i64 %number, 0
  br i1 %is_valid, label %from_environment, label %check_system

from_environment:
  ret i64 %number

check_system:
  %get_affinity = load ptr, ptr @get_affinity
  %is_linux = icmp ne ptr %get_affinity, null
  br i1 %is_linux, label %affinity, label %macos

macos:
  %online = call i64 @sysconf(i32 58)  ; _SC_NPROCESSORS_ONLN
  ret i64 %online

affinity:
  store %CpuSet zeroinitializer, ptr %cpus
  %self = call ptr @pthread_self()
  call i32 %get_affinity(ptr %self, i64 128, ptr %cpus)
  %mask = load i1024, ptr %cpus, align 8
  %bits = call i1024 @llvm.ctpop.i1024(i1024 %mask)
  %cores = trunc i1024 %bits to i64
  %file = call ptr @fopen(ptr @quota.path, ptr @quota.mode)
  %has_cgroup = icmp ne ptr %file, null
  br i1 %has_cgroup, label %read_quota, label %no_quota

read_quota:
  %fields = call i32 (ptr, ptr, ...) @fscanf(
    ptr %file, ptr @quota.format, ptr %quota_field, ptr %period_field
  )
  call i32 @fclose(ptr %file)
  %has_quota = icmp eq i32 %fields, 2
  br i1 %has_quota, label %apply_quota, label %no_quota

apply_quota:
  %quota = load i64, ptr %quota_field
  %period = load i64, ptr %period_field
  %just_under = sub i64 %quota, 1
  %whole_cores = udiv i64 %just_under, %period
  %rounded_up = add i64 %whole_cores, 1
  %allowed = call i64 @llvm.umin.i64(i64 %cores, i64 %rounded_up)
  ret i64 %allowed

no_quota:
  ret i64 %cores
}

; Threads that race here store the same values, and a second fork handler does no harm.
define internal void @set_up_system() nounwind {
entry:
  %state = load atomic i64, ptr @system_is_set_up acquire, align 8
  %is_set_up = icmp ne i64 %state, 0
  br i1 %is_set_up, label %done, label %look_up

look_up:
  %process = inttoptr i64 $RTLD_DEFAULT to ptr
  call void @look_up(ptr %process, ptr @name.get_affinity, ptr @get_affinity)
  call void @look_up(ptr %process, ptr @name.set_affinity, ptr @set_affinity)
  call void @look_up(ptr %process, ptr @name.get_cpu, ptr @get_cpu)
  call void @look_up(ptr %process, ptr @name.get_cpu_clock, ptr @get_cpu_clock)
  call void @look_up(ptr %process, ptr @name.read_clock, ptr @read_clock)
  ; glibc's pthread_atfork is a static wrapper. What it wraps takes one more argument.
  %usual = call ptr @dlsym(ptr %process, ptr @name.atfork)
  %glibc = call ptr @dlsym(ptr %process, ptr @name.glibc_atfork)
  %is_glibc = icmp ne ptr %glibc, null
  %atfork = select i1 %is_glibc, ptr %glibc, ptr %usual
  call i32 %atfork(ptr null, ptr null, ptr @reset_after_fork, ptr null)
  store atomic i64 1, ptr @system_is_set_up release, align 8
  br label %done

done:
  ret void
}

define internal void @look_up(ptr %process, ptr %name, ptr %destination) nounwind {
  %function = call ptr @dlsym(ptr %process, ptr %name)
  store ptr %function, ptr %destination
  ret void
}

; A forked child has none of the workers, and may have been forked during another thread's job.
define internal void @reset_after_fork() nounwind {
  %end = getelementptr %Slot, ptr null, i64 $CAPACITY
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset.p0.i64(ptr @slot_array, i8 0, i64 %bytes, i1 false)
  store i64 1, ptr @callers
  ret void
}

define internal i1 @works_alone() nounwind {
entry:
  %key = load i64, ptr @ow_alone_key
  %has_key = icmp sge i64 %key, 0
  br i1 %has_key, label %read, label %shares

read:
  %value = call ptr @pthread_getspecific(i64 %key)
  %alone = icmp ne ptr %value, null
  ret i1 %alone

shares:
  ret i1 false
}

; At a slot's first use, makes its lock and, unless `worker` is 0, starts that worker. If the system
; refuses the thread, the others steal its ranges.
define internal void @prepare_slot(ptr %slot, i64 %worker) nounwind {
entry:
  %attributes = alloca [8 x i64]
  %state_field = getelementptr %Slot, ptr %slot, i64 0, i32 9
  %state = load atomic i64, ptr %state_field monotonic, align 8
  %is_new = icmp eq i64 %state, 0
  br i1 %is_new, label %make_lock, label %done

make_lock:
  %mutex = getelementptr %Slot, ptr %slot, i64 0, i32 11, i32 0
  %condition = getelementptr %Slot, ptr %slot, i64 0, i32 11, i32 1
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %is_worker = icmp ne i64 %worker, 0
  br i1 %is_worker, label %start, label %record

start:
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 8388608)
  %handle = getelementptr %Slot, ptr %slot, i64 0, i32 11, i32 2
  %argument = inttoptr i64 %worker to ptr
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @work, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %refused = icmp ne i32 %error, 0
  %outcome = select i1 %refused, i64 -1, i64 1
  br label %record

record:
  %new_state = phi i64 [ 1, %make_lock ], [ %outcome, %start ]
  store atomic i64 %new_state, ptr %state_field release, align 8
  br label %done

done:
  ret void
}

; A thread announces its sleep and then checks what it waits for; another brings that about and then
; calls @wake. With a full barrier between the two steps on both sides, no wake-up is lost.
define internal void @announce_sleep(ptr %slot) nounwind {
  %asleep = getelementptr %Slot, ptr %slot, i64 0, i32 6
  store atomic i64 1, ptr %asleep release, align 8
  fence seq_cst
  ret void
}

define internal void @cancel_sleep(ptr %slot) nounwind {
  %asleep = getelementptr %Slot, ptr %slot, i64 0, i32 6
  store atomic i64 0, ptr %asleep monotonic, align 8
  ret void
}

define internal void @wait_for_wake(ptr %slot) nounwind {
entry:
  %asleep_field = getelementptr %Slot, ptr %slot, i64 0, i32 6
  %mutex = getelementptr %Slot, ptr %slot, i64 0, i32 11, i32 0
  %condition = getelementptr %Slot, ptr %slot, i64 0, i32 11, i32 1
  call i32 @pthread_mutex_lock(ptr %mutex)
  br label %check

check:
  %asleep = load atomic i64, ptr %asleep_field acquire, align 8
  %woken = icmp eq i64 %asleep, 0
  br i1 %woken, label %done, label %wait

wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %check

done:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

; Returns whether the slot's thread was asleep.
define internal i1 @wake(ptr %slot) nounwind {
entry:
  %asleep_field = getelementptr %Slot, ptr %slot, i64 0, i32 6
  %seen = load atomic i64, ptr %asleep_field seq_cst, align 8
  %seems_asleep = icmp ne i64 %seen, 0
  br i1 %seems_asleep, label %clear, label %awake

clear:
  %asleep = atomicrmw xchg ptr %asleep_field, i64 0 acq_rel
  %is_first = icmp ne i64 %asleep, 0
  br i1 %is_first, label %signal, label %awake

signal:
  ; Once the mutex is free, the sleeper has either seen the cleared flag or begun to wait.
  %mutex = getelementptr %Slot, ptr %slot, i64 0, i32 11, i32 0
  %condition = getelementptr %Slot, ptr %slot, i64 0, i32 11, i32 1
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  ret i1 true

awake:
  ret i1 false
}

; A caller's sleep until a worker reports. A worker that was preempted in the middle of a task would
; hold up the job for another process's whole time slice, since Linux is slow to move a thread that
; ran a moment ago. So the caller moves that worker to its own core meanwhile, and then back off it.
define internal void @sleep_and_lend_core(ptr %caller) nounwind {
entry:
  %allowed = alloca %CpuSet
  %narrowed = alloca %CpuSet
  %get_affinity = load ptr, ptr @get_affinity
  %set_affinity = load ptr, ptr @set_affinity
  %get_cpu = load ptr, ptr @get_cpu
  %is_linux = icmp ne ptr %set_affinity, null
  br i1 %is_linux, label %find, label %only_sleep

find:
  %thread = call ptr @lock_preempted_worker()
  %found = icmp ne ptr %thread, null
  br i1 %found, label %check_affinity, label %only_sleep

check_affinity:
  %handle_field = getelementptr %Thread, ptr %thread, i64 0, i32 2
  %lock = getelementptr %Thread, ptr %thread, i64 0, i32 4
  %handle = load ptr, ptr %handle_field
  store %CpuSet zeroinitializer, ptr %allowed
  call i32 %get_affinity(ptr %handle, i64 128, ptr %allowed)
  %cpu = call i32 %get_cpu()
  %bounded_cpu = call i32 @llvm.umin.i32(i32 %cpu, i32 1023)
  %wide_cpu = zext i32 %bounded_cpu to i1024
  %here = shl i1024 1, %wide_cpu
  %mask = load i1024, ptr %allowed, align 8
  %elsewhere = xor i1024 %mask, %here
  %may_run_here = icmp ult i1024 %elsewhere, %mask
  br i1 %may_run_here, label %lend, label %cannot_lend

lend:
  store i1024 %here, ptr %narrowed, align 8
  call i32 %set_affinity(ptr %handle, i64 128, ptr %narrowed)
  call void @wait_for_wake(ptr %caller)
  store i1024 %elsewhere, ptr %narrowed, align 8
  call i32 %set_affinity(ptr %handle, i64 128, ptr %narrowed)
  call i32 %set_affinity(ptr %handle, i64 128, ptr %allowed)
  store atomic i32 0, ptr %lock release, align 4
  ret void

cannot_lend:
  store atomic i32 0, ptr %lock release, align 4
  br label %only_sleep

only_sleep:
  call void @wait_for_wake(ptr %caller)
  ret void
}

; Returns a worker that may hold a task and whose CPU time stands still, with its lock, or null.
define internal ptr @lock_preempted_worker() nounwind {
entry:
  %clock_field = alloca i32
  %before = alloca i128
  %after = alloca i128
  %get_cpu_clock = load ptr, ptr @get_cpu_clock
  %read_clock = load ptr, ptr @read_clock
  %threads = call i64 @ow_threads()
  br label %advance

advance:
  %previous = phi i64 [ 0, %entry ], [ %worker, %check ], [ %worker, %measure ], [ %worker, %lock ]
  %worker = add i64 %previous, 1
  %more = icmp ult i64 %worker, %threads
  br i1 %more, label %check, label %none

check:
  %thread = getelementptr %Slot, ptr $SLOTS, i64 %worker, i32 11
  %state_field = getelementptr %Slot, ptr $SLOTS, i64 %worker, i32 9
  %working_field = getelementptr %Thread, ptr %thread, i64 0, i32 3
  %state = load atomic i64, ptr %state_field acquire, align 8
  %working = load atomic i32, ptr %working_field monotonic, align 4
  %has_handle = icmp eq i64 %state, 1
  %is_working = icmp ne i32 %working, 0
  %suspect = and i1 %has_handle, %is_working
  br i1 %suspect, label %measure, label %advance

measure:
  %handle_field = getelementptr %Thread, ptr %thread, i64 0, i32 2
  %handle = load ptr, ptr %handle_field
  store i32 0, ptr %clock_field
  store i128 0, ptr %before
  store i128 1, ptr %after
  call i32 %get_cpu_clock(ptr %handle, ptr %clock_field)
  %clock = load i32, ptr %clock_field
  call i32 %read_clock(i32 %clock, ptr %before)
  call i32 %read_clock(i32 %clock, ptr %after)
  %time_before = load i128, ptr %before
  %time_after = load i128, ptr %after
  %preempted = icmp eq i128 %time_before, %time_after
  br i1 %preempted, label %lock, label %advance

lock:
  %lock_field = getelementptr %Thread, ptr %thread, i64 0, i32 4
  %was_locked = atomicrmw xchg ptr %lock_field, i32 1 acquire
  %success = icmp eq i32 %was_locked, 0
  br i1 %success, label %found, label %advance

found:
  ret ptr %thread

none:
  ret ptr null
}

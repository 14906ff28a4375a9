; What the support code takes from the C library, besides what the pool does. support.py joins the
; files of this folder into one module, for 64-bit Linux or macOS.

declare i32 @clock_gettime(i32, ptr)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare i32 @pthread_setspecific(i64, ptr)

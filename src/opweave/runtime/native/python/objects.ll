; What the gate takes from CPython and NumPy. Layouts differ between versions, so none is built
; in: gate.py sets these when it loads the code.

@header_bytes = global i64 0  ; The size of a PyObject, whose last field is its type.
@none = global ptr null
@cancelled_error = global ptr null
@array_type = global ptr null  ; numpy.ndarray
@array_copy = global ptr null  ; numpy.ndarray.copy, which gives C order
@array_new = global ptr null  ; PyArray_NewFromDescr

; NumPy's PyArrayObject after the header: data, rank, shape, strides, base, dtype, flags.
%Array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }
; PyMethodDef: name, function, flags (128 is METH_FASTCALL), doc.
%Method = type { ptr, ptr, i32, ptr }

@PyExc_TypeError = external global ptr
@PyLong_Type = external global i8

declare ptr @PyDict_New()
declare i32 @PyDict_SetItem(ptr, ptr, ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyErr_NoMemory()
declare ptr @PyErr_Occurred()
declare void @PyErr_SetNone(ptr)
declare void @PyErr_SetObject(ptr, ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare void @PyMem_Free(ptr)
declare ptr @PyMem_Malloc(i64)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare i64 @PyThread_get_thread_ident()
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyType_GenericAlloc(ptr, i64)
declare i32 @PyType_IsSubtype(ptr, ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)

; For a region that returned -1: unless a signal handler raised an exception, it was cancelled.
define internal void @raise_if_cancelled() nounwind {
entry:
  %pending = call ptr @PyErr_Occurred()
  %was_cancelled = icmp eq ptr %pending, null
  br i1 %was_cancelled, label %raise, label %done

raise:
  %error = load ptr, ptr @cancelled_error
  call void @PyErr_SetNone(ptr %error)
  br label %done

done:
  ret void
}

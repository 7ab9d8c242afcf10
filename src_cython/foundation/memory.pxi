# Workspaces, and the floating-point mode that kernels run in.
#
# Uses: vector.

cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
    #endif
    """
    void forbid "ASAN_POISON_MEMORY_REGION"(void* start, size_t size)


cdef enum:
    CACHE_LINE = 64  # bytes
    OVERHEAD = 8 + CACHE_LINE  # of an allocation: a pointer, and slack for alignment


@cython.final
cdef class Memory:
    """Aligned allocations that last as long as this object."""

    cdef void** newest  # each allocation starts with a pointer to the one before

    cdef void* bytes(self, Py_ssize_t count, Py_ssize_t size, bint zeroed) except NULL:
        cdef void** block = NULL
        if 0 <= count < (PY_SSIZE_T_MAX - OVERHEAD) // size:
            if zeroed:
                block = <void**> PyMem_RawCalloc(count * size + OVERHEAD, 1)
            else:
                block = <void**> PyMem_RawMalloc(count * size + OVERHEAD)
        if block == NULL:
            raise MemoryError(f"Cannot allocate a workspace of {int(count) * int(size)} bytes.")
        block[0] = self.newest
        self.newest = block
        cdef char* start = <char*> ((<size_t> block + OVERHEAD - 1) // CACHE_LINE * CACHE_LINE)
        cdef size_t before = start - <char*> (block + 1)
        # The slack for alignment would hide an overrun of a whole vector from AddressSanitizer.
        forbid(block + 1, before)
        forbid(start + count * size, CACHE_LINE - before)
        return start

    cdef vec* vectors(self, Py_ssize_t count) except NULL:
        return <vec*> self.bytes(count, sizeof(vec), True)

    cdef double* doubles(self, Py_ssize_t count) except NULL:
        return <double*> self.bytes(count, sizeof(double), True)

    cdef Py_ssize_t* indices(self, Py_ssize_t count) except NULL:
        return <Py_ssize_t*> self.bytes(count, sizeof(Py_ssize_t), True)

    def __dealloc__(self):
        cdef void** block
        while self.newest != NULL:
            block = self.newest
            self.newest = <void**> block[0]
            PyMem_RawFree(block)


@cython.final
cdef class FlushDenormals:
    """A context in which this thread rounds results below 2.2e-308 to zero."""

    cdef unsigned mode

    def __enter__(self):
        self.mode = flush_denormals()

    def __exit__(self, *error):
        restore_denormals(self.mode)


@cython.final
cdef class KeepDenormals:
    """A context that suspends `FlushDenormals`, for code that expects ordinary arithmetic."""

    cdef unsigned mode

    def __enter__(self):
        self.mode = keep_denormals()

    def __exit__(self, *error):
        restore_denormals(self.mode)


cdef int let_signals_in() except -1 with gil:
    """Notice Ctrl-C. Any signal's handler may run, and threads that it starts inherit the mode."""
    with KeepDenormals():
        check_interrupt()
    return 0

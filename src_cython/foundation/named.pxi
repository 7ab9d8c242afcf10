# Arrays by name, as one run of doubles.
#
# A dict of shapes gives their order. The shape of a value that is several arrays, as moments are,
# is a list of theirs.
#
# Uses: checks, arrays.

cdef Py_ssize_t size_of_named(dict shapes) except -1:
    cdef Py_ssize_t size = 0
    for shape in shapes.values():
        if isinstance(shape, list):
            for part in <list> shape:
                size += product_of(part)
        else:
            size += product_of(shape)
    return size


cdef Py_ssize_t read_named(dict shapes, named, double* out) except -1:
    """Copy the values that `shapes` names to `out`, and return how many doubles they have."""
    cdef Py_ssize_t size, at = 0
    for name, shape in shapes.items():
        value = named[name]
        if isinstance(shape, list):
            for i, part in enumerate(<list> shape):
                size = product_of(part)
                read_array(value[i], out + at, size)
                at += size
        else:
            size = product_of(shape)
            read_array(value, out + at, size)
            at += size
    return at


cdef Py_ssize_t write_named(dict shapes, const double* values, dict named, group) except -1:
    """Undo `read_named`, into new arrays. Several under one name become ``group(*arrays)``."""
    cdef Py_ssize_t at = 0
    for name, shape in shapes.items():
        if isinstance(shape, list):
            arrays = []
            for part in <list> shape:
                arrays.append(new_array(values + at, part))
                at += product_of(part)
            named[name] = group(*arrays)
        else:
            named[name] = new_array(values + at, shape)
            at += product_of(shape)
    return at


def flattened(tuple shapes, tuple named):
    """Return several dicts of arrays as one array, given a dict of `shapes` for each."""
    cdef Py_ssize_t i, size = 0
    for own in shapes:
        size += size_of_named(own)
    flat = empty(size)
    cdef double* out = cells_of(flat, size)
    for i in range(len(shapes)):
        out += read_named(shapes[i], named[i], out)
    return flat


def unflattened(tuple shapes, flat, group):
    """Undo `flattened`, with a `group` as in `write_named`."""
    cdef Py_ssize_t size = 0
    cdef list result = []
    for own in shapes:
        size += size_of_named(own)
    flat = asarray(flat, float64, "C")
    cdef const double* values = cells_of(flat, size)
    for own in shapes:
        named = {}
        values += write_named(own, values, named, group)
        result.append(named)
    return result

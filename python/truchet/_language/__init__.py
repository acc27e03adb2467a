"""The front end: runs a kernel's Python, and builds the truchet dialect as it goes.

Each module builds on those before it, though a method may hand its work to a later one:

    source       whose code a frame runs, and messages located there
    context      the kernel being built: its regions, values and ops
    snapshot     notices changes to Python objects
    aliases      tracks objects that the device may or may not have changed
    opaque       text and dictionaries that are only partly known at compile time
    targets      what a kernel may ask about its target
    dtypes       element types
    rounding     converts Python's numbers as the device would
    facts        what is known of run-time integers
    shapes       checks of shapes, axes and subscripts
    values       scalars and tiles
    operators    their arithmetic, comparisons and conversions
    parts        slices of tiles, and `concat`
    reductions   reductions and scans of tiles
    layouts      moves a tile to another layout
    counting     counts through a range without wrapping
    functions    elementwise functions and ways to make tiles
    swizzles     the hardware's swizzles, and others
    views        tensors and their tiles
    extents      compares products of run-time extents
    compositions composes views with layouts, and reshapes them
    buffers      shared and tensor memory
    accumulators accumulators and MMAs
    accesses     loads, stores and copies
    atomics      workspaces, atomics and semaphores
    rings        rings and their stages
    schedule     roles, turns and ranges
    carry        moves names through device control flow
    catching     keeps the meaning of `try` and `with`
    identity     keeps the meaning of `is` and `match`
    flow         device control flow
    names        which names a statement reads and assigns
    jumps        restates `break` and `continue` as flags
    definition   finds the syntax tree of a function
    misuse       rewords Python's own errors
    rewrite      makes a function's control flow call `flow`
    combiners    reductions and scans with the author's function
    work         grids and work iterators
    trace        the entry point
"""

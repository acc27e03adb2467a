"""The front end: runs a kernel's Python, and builds the truchet dialect as it goes.

Each module uses only those before it:

    source       whose code a frame runs, and messages located there
    context      the kernel being built: its regions, values and ops
    snapshot     notices changes to Python objects
    targets      what a kernel may ask about its target
    dtypes       element types
    facts        what is known of run-time integers
    values       scalars and tiles, with their operators
    functions    elementwise functions and ways to make tiles
    views        tensors, shared buffers, accumulators, copies and MMAs
    schedule     roles, rings, grids and work iterators
    carry        moves names through device control flow
    flow         device control flow
    names        which names a statement reads and assigns
    definition   finds the syntax tree of a function
    rewrite      makes a function's control flow call `flow`
    trace        the entry point
"""

import gc


def pytest_collection_finish():
    """Collecting the tests imports every framework, and each later garbage collection would walk all of that.

    That takes long enough to trip Temporal's deadlock detector, if it happens to fall in a workflow task.
    """
    gc.collect()
    gc.freeze()

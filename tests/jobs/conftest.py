from job_support import new_caller, store  # noqa: F401

"""The pages and their buttons, one file for each subject.

Templates show arguments, results, errors, keys and labels only if `g.trusted`. An order answers with a
sentence on what came of it, or with 409 if what it expected is no longer so.
"""

from runner.web.views import enqueue, handlers, job_orders, jobs, queues, runs, schedules, steering

BLUEPRINTS = [
    each.blueprint for each in (handlers, steering, runs, jobs, job_orders, enqueue, queues, schedules)
]

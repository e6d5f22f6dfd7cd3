def counted(run):
    """Steps, their rows, and the passes that are not steps."""
    return int(run.steps.count.sum()), int(run.steps.rows.sum()), int(run.passes.count.sum())

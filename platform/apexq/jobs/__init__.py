"""What a user defines: the kinds of job, their options and values, and the `ctx` of a step."""

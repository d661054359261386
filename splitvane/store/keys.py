"""SQL for the stored hashes of a user and a task. Changing either needs a migration."""

USER_KEY = "md5_number_lower(user_id)"
TASK_KEY = "md5_number_lower(coalesce(coalesce(user_id, '') || chr(0) || task, id))"

# An exchange with no user stands for its task.
UNIT_KEY = "coalesce(user_key, task_key)"

"""The ops and layers that the user's code supplies. No digest of files stands for what they do."""

USER_SUPPLIED: set[str] = set()

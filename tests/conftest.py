from hypothesis import settings

# Every run tries the same examples, and a busy machine fails none of them.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

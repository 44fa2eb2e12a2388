"""A world that varies: several users, imperfect retries, deploys and exits of every kind."""

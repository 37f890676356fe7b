# Fetching from GitHub.

"""From the config to runs, jobs and costs. No torch or pandas: every cluster job parses it."""

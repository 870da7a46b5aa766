"""Each job's attempts and retained files: taken by a clerk on each host, and kept by the watcher."""

"""Option chains as inputs."""

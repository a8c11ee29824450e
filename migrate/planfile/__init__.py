"""Plans as YAML files: reading, writing, and the settings that apply to one table."""

"""The Linux sandbox as a Deep Agents backend, and the tool calls that its commands make."""

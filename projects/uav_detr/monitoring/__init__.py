"""Camera monitoring: the alert rule, camera health, the event log and webhook delivery."""

"""Presentation of runs: progress output, TensorBoard events, assessments, reports and replays."""

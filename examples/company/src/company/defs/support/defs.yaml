type: evalchef_pipelines.EvalChefComponent
attributes:
  project: evals/support
  key_prefix: support
  deps: [llm_logs]

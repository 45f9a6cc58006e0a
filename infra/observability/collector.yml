receivers:
  otlp:
    protocols:
      http: { endpoint: "0.0.0.0:4318" }
exporters:
  prometheus: { endpoint: "0.0.0.0:8889", metric_expiration: 3m }
  otlphttp: { endpoint: "http://jaeger:4318" }
service:
  pipelines:
    metrics: { receivers: [otlp], exporters: [prometheus] }
    traces: { receivers: [otlp], exporters: [otlphttp] }

global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  # Each replica has its own metrics, so scrape each one and never the balancer.
  - job_name: tidegate
    static_configs:
      - targets: ["gateway-1:8800", "gateway-2:8800"]
        # The rules and the dashboard keep deployments apart by this label, which Kubernetes sets by itself.
        labels:
          namespace: tidegate

global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [/etc/alerts.yaml]
scrape_configs:
  - job_name: towline
    authorization: {credentials_file: /metrics/token}
    static_configs:
      - targets:
          - catalog-registry-proxy:8080
          - install-plan-executor:8080
          - nodepool-config-generator:8080
          - reconcile-gate:8080
    # The alerts and dashboards know a service by its binary's name.
    relabel_configs:
      - {source_labels: [__address__], regex: "(.*):.*", target_label: job}

# Scrapes `kvmscope serve` on the same machine. For a fleet, list each host as a target.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: kvmscope
    static_configs:
      - targets: ["127.0.0.1:9477"]

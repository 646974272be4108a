# Scrapes a broker started with --http 9477.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: berth
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9477"]
    # For a broker on another host, the token from its http-token-file:
    # authorization:
    #   credentials_file: /etc/prometheus/berth.token

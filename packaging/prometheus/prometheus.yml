# A whole configuration for a Prometheus on the daemon's host. Or copy these entries into your own.
rule_files:
  - spulse-alerts.yml

scrape_configs:
  - job_name: spulse
    # A scrape costs slurmctld nothing.
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:10341"]
    # From another host, or for series by user, account, QOS or reservation under PrivateData, it takes a token:
    #   spulse token create prometheus --cluster NAME --allow read
    #authorization:
    #  credentials_file: /etc/prometheus/spulse.token
    # Off loopback the daemon speaks TLS. Copy its certificate here, and use a host name that is in it:
    #scheme: https
    #tls_config:
    #  ca_file: /etc/spulse/server.crt

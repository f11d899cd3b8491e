# BUCKET=my-bucket docker compose run --rm job
#
# Reads s3://BUCKET/train, and writes its checksums to s3://BUCKET/results, with no privilege and no key.
services:
  job:
    image: busybox
    user: "1000"
    cap_drop: [ALL]
    network_mode: none
    command: sh -c 'cd /data && find . -type f -exec sha256sum {} + >/results/checksums'
    volumes:
      - data:/data
      - results:/results

volumes:
  data:
    driver: bucketnfs
    driver_opts:
      source: s3://${BUCKET:?name a bucket}/train
      metadata-ttl: never
      preload: "true"
  results:
    driver: bucketnfs
    driver_opts:
      source: s3://${BUCKET:?name a bucket}/results
      writable: "true"

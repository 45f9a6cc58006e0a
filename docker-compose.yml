# `docker compose up` is all that a federation needs. To let members in from other machines:
#   FEDERATED_PUBLIC_HOST=fed.example.org docker compose up
# scripts/stack runs this same file as local processes. See docs/operating.md.
name: fedbus

x-environment: &environment
  FEDERATED_PUBLIC_HOST: ${FEDERATED_PUBLIC_HOST:-localhost}
  FEDERATED_PUBLIC_KAFKA: ${FEDERATED_PUBLIC_HOST:-localhost}:9094
  FEDERATED_KAFKA: kafka:9092
  FEDERATED_DATABASE: postgresql+psycopg://postgres:5432/postgres
  FEDERATED_BLOBS: ${FEDERATED_BLOBS:-/state/blobs}
  # Passed on from your environment, where they are set.
  FEDERATED_KEEP_DAYS:
  FEDERATED_MEMBER_BYTE_RATE:
  FEDERATED_MEMBER_REQUEST_RATE:
  FEDERATED_REFUSAL_RATE:
  FEDERATED_MIN_PARTICIPANTS:
  FEDERATED_DP_MAX_EPSILON:
  FEDERATED_MAX_N_SAMPLES_GROWTH_FACTOR:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  AWS_ENDPOINT:
  AWS_REGION:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:

x-image: &image
  build: { context: ., dockerfile: infra/Dockerfile }
  init: true

x-one-shot: &one-shot
  <<: *image
  environment: { <<: *environment, FEDERATED_HOME: /state/init }
  volumes:
    - init:/state/init
    - kafka:/state/kafka
    - postgres:/state/postgres
    - admission:/state/admission
    - client-selection:/state/client-selection
    - privacy-accountant:/state/privacy-accountant
    - verification:/state/verification
    - robust-aggregation:/state/robust-aggregation
    - attack-evaluation:/state/attack-evaluation
    - fairness:/state/fairness
    - audit:/state/audit
    - gateway:/state/gateway

x-service: &service
  <<: *image
  restart: unless-stopped
  depends_on: { init: { condition: service_completed_successfully } }
  healthcheck: { test: [CMD, fedbus, ready], interval: 10s, retries: 2, start_period: 30s }

x-demo: &demo
  <<: *image
  profiles: [demo]
  network_mode: service:gateway
  depends_on: { demo: { condition: service_completed_successfully } }
  volumes: [demo:/state/demo]
  command:
    - sh
    - -c
    - >-
      FEDERATED_INVITE=$$(cat /state/demo/$$NAME.invitation) exec fedbus join --approve-all
      --data-path /state/demo/synthetic/$$NAME.csv --out /state/demo/$$NAME
      --server-url https://localhost:8001

services:
  keys:
    <<: *one-shot
    command: [fedbus, setup, keys]

  init:
    <<: *one-shot
    command: [fedbus, setup, init]
    depends_on: { kafka: { condition: service_healthy }, postgres: { condition: service_healthy } }

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    depends_on: { keys: { condition: service_completed_successfully } }
    ports: ["9094:9094"]
    volumes: [kafka:/state/kafka]
    healthcheck: { test: [CMD, bash, -c, "</dev/tcp/localhost/9092"], interval: 5s, retries: 30 }
    environment:
      CLUSTER_ID: ZmVkYnVzLWNsdXN0ZXItMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://0.0.0.0:9092,OUTSIDE://0.0.0.0:9094,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://${FEDERATED_PUBLIC_HOST:-localhost}:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:SSL,OUTSIDE:SSL,CONTROLLER:SSL
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /state/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_SOCKET_SEND_BUFFER_BYTES: -1
      KAFKA_SOCKET_RECEIVE_BUFFER_BYTES: -1
      KAFKA_SSL_KEYSTORE_TYPE: PEM
      KAFKA_SSL_KEYSTORE_LOCATION: /state/kafka/tls.pem
      KAFKA_SSL_TRUSTSTORE_TYPE: PEM
      KAFKA_SSL_TRUSTSTORE_LOCATION: /state/kafka/ca.pem
      KAFKA_SSL_CIPHER_SUITES: TLS_AES_128_GCM_SHA256
      KAFKA_SSL_CLIENT_AUTH: required
      KAFKA_SSL_PRINCIPAL_MAPPING_RULES: RULE:^CN=([^,]+)$$/$$1/,DEFAULT
      KAFKA_AUTHORIZER_CLASS_NAME: org.apache.kafka.metadata.authorizer.StandardAuthorizer
      KAFKA_SUPER_USERS: User:broker;User:admin

  postgres:
    image: postgres:17
    user: "1000:1000"
    restart: unless-stopped
    depends_on: { keys: { condition: service_completed_successfully } }
    volumes: [postgres:/state/postgres]
    healthcheck: { test: [CMD, pg_isready, -h, localhost, -U, postgres], interval: 5s, retries: 30 }
    environment:
      PGDATA: /state/postgres/data
      POSTGRES_PASSWORD_FILE: /state/postgres/password
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
    command: [postgres, -c, port=5432, -c, listen_addresses=0.0.0.0, -c, max_connections=200]

  admission:
    <<: *service
    command: [fedbus, service, admission]
    volumes: [admission:/state/admission, blobs:/state/blobs]
    environment: { <<: *environment, FEDERATED_HOME: /state/admission }

  client-selection:
    <<: *service
    command: [fedbus, service, client-selection]
    volumes: [client-selection:/state/client-selection]
    environment: { <<: *environment, FEDERATED_HOME: /state/client-selection }

  privacy-accountant:
    <<: *service
    command: [fedbus, service, privacy-accountant]
    volumes: [privacy-accountant:/state/privacy-accountant, blobs:/state/blobs]
    environment: { <<: *environment, FEDERATED_HOME: /state/privacy-accountant }

  verification:
    <<: *service
    command: [fedbus, service, verification]
    volumes: [verification:/state/verification, blobs:/state/blobs]
    environment: { <<: *environment, FEDERATED_HOME: /state/verification }

  robust-aggregation:
    <<: *service
    command: [fedbus, service, robust-aggregation]
    volumes: [robust-aggregation:/state/robust-aggregation, blobs:/state/blobs]
    environment: { <<: *environment, FEDERATED_HOME: /state/robust-aggregation }

  attack-evaluation:
    <<: *service
    command: [fedbus, service, attack-evaluation]
    volumes: [attack-evaluation:/state/attack-evaluation, blobs:/state/blobs]
    environment: { <<: *environment, FEDERATED_HOME: /state/attack-evaluation }

  fairness:
    <<: *service
    command: [fedbus, service, fairness]
    volumes: [fairness:/state/fairness, blobs:/state/blobs]
    environment: { <<: *environment, FEDERATED_HOME: /state/fairness }

  audit:
    <<: *service
    command: [fedbus, service, audit]
    volumes: [audit:/state/audit]
    environment: { <<: *environment, FEDERATED_HOME: /state/audit }

  gateway:
    <<: *service
    command: [fedbus, service, gateway]
    volumes: [gateway:/state/gateway, blobs:/state/blobs]
    ports: ["8001:8001"]
    environment:
      <<: *environment
      FEDERATED_HOME: /state/gateway
      FEDERATED_SERVER_HOST: 0.0.0.0
      FEDERATED_SERVER_PORT: 8001
      LEDGERLENS_ADMIN_API_KEY:

  # --profile demo: three exchanges train on synthetic trades.
  demo:
    <<: *demo
    depends_on: { gateway: { condition: service_healthy } }
    volumes: [demo:/state/demo, gateway:/state/gateway]
    environment: { FEDERATED_HOME: /state/gateway }
    command:
      - sh
      - -ec
      - |
        cd /state/demo
        [ -e started ] && exit
        fedbus demo --out .
        for name in exchange-1 exchange-2 exchange-3; do
          fedbus admit $$name --max-n-samples 2000 > $$name.invitation
        done
        [ -e plan.toml ] || fedbus job init --public synthetic/public.csv --drop account
        fedbus job start plan.toml > job && mv job started
  exchange-1: { <<: *demo, environment: { NAME: exchange-1 } }
  exchange-2: { <<: *demo, environment: { NAME: exchange-2 } }
  exchange-3: { <<: *demo, environment: { NAME: exchange-3 } }

  # --profile gpu: a member's trainer with the machine's GPU. Set FEDERATED_INVITE, JOB and
  # MEMBER_FILE, a CSV or .npz file in this folder.
  gpu-trainer:
    <<: *image
    profiles: [gpu]
    image: fedbus-trainer
    build: { context: ., dockerfile: infra/Dockerfile, args: { EXTRAS: --all-extras } }
    command: [fedbus, join, --data-path, "/${MEMBER_FILE:-data.csv}", --out, /state/member, --job, "${JOB:-}"]
    environment: { FEDERATED_INVITE: }
    volumes: [member:/state/member, "./${MEMBER_FILE:-data.csv}:/${MEMBER_FILE:-data.csv}:ro"]
    deploy:
      resources:
        reservations: { devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }] }

  # --profile observability, with OTEL_EXPORTER_OTLP_ENDPOINT=http://collector:4318
  collector:
    image: otel/opentelemetry-collector-contrib:0.135.0
    profiles: [observability]
    volumes: [./infra/observability/collector.yml:/etc/otelcol-contrib/config.yaml:ro]
  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [observability]
    ports: ["127.0.0.1:9090:9090"]
    volumes: [./infra/observability:/etc/prometheus:ro, prometheus:/prometheus]
  jaeger:
    image: jaegertracing/jaeger:2.10.0
    profiles: [observability]
    ports: ["127.0.0.1:16686:16686"]
  grafana:
    image: grafana/grafana:12.1.0
    profiles: [observability]
    ports: ["127.0.0.1:3000:3000"]
    environment: # Read-only, with no account and so no password.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes: [./infra/observability/grafana:/etc/grafana/provisioning:ro]

volumes:
  init:
  kafka:
  postgres:
  admission:
  client-selection:
  privacy-accountant:
  verification:
  robust-aggregation:
  attack-evaluation:
  fairness:
  audit:
  gateway:
  blobs:
  demo:
  member:
  prometheus:

# Laid over compose.yaml: two replicas of each service, and a PostgreSQL for each service.
# Start it with `make up STACK=replicas`. A service's name resolves to both of its replicas.
x-database: &database
  image: rrproto-postgres:local
  restart: unless-stopped
  healthcheck:
    test: [CMD, pg_isready, --quiet, --host, 127.0.0.1, --username, rrproto]
    interval: 3s
    start_period: 60s

x-replica: &replica
  image: rrproto:local
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  analyzer-db:
    <<: *database
    environment:
      POSTGRES_USER: rrproto
      POSTGRES_PASSWORD: ${ANALYZER_PASSWORD:?}
    volumes: ["analyzer-db:/var/lib/postgresql/data"]
    networks: [analyzer-db]

  shuffler-db:
    <<: *database
    environment:
      POSTGRES_USER: rrproto
      POSTGRES_PASSWORD: ${SHUFFLER_PASSWORD:?}
    volumes: ["shuffler-db:/var/lib/postgresql/data"]
    networks: [shuffler-db]

  analyzer:
    environment: &analyzer-environment
      RRPROTO_DATABASE_URL: postgresql://rrproto:${ANALYZER_PASSWORD:?}@analyzer-db/rrproto
    depends_on: &analyzer-needs
      analyzer-db: {condition: service_healthy}
    networks: [analyzer-db]

  analyzer-2:
    <<: *replica
    command: [analyzer, serve]
    environment: *analyzer-environment
    depends_on: *analyzer-needs
    volumes: ["analyzer:/data"]
    networks:
      analyzer-db:
      delivery: {aliases: [analyzer]}
      readers: {aliases: [analyzer]}

  shuffler:
    environment: &shuffler-environment
      RRPROTO_DATABASE_URL: postgresql://rrproto:${SHUFFLER_PASSWORD:?}@shuffler-db/rrproto
    depends_on: &shuffler-needs
      shuffler-db: {condition: service_healthy}
      analyzer: {condition: service_healthy}
      analyzer-2: {condition: service_healthy}
    networks: [shuffler-db]

  shuffler-2:
    <<: *replica
    command: [shuffler, serve]
    environment: *shuffler-environment
    depends_on: *shuffler-needs
    volumes: ["shuffler:/data"]
    networks:
      shuffler-db:
      delivery:
      clients: {aliases: [shuffler]}

volumes:
  analyzer-db:
  shuffler-db:

networks:
  analyzer-db: {internal: true}
  shuffler-db: {internal: true}

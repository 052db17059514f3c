# Values for Dagster's Helm chart: the UI, the daemon and the project's code server. workers.yaml adds the workers.
# docs/scale-out.md lists the secret and the volume that both expect. Put your own image and Postgres host here.

global:
  postgresqlSecretName: evalchef-postgresql
generatePostgresqlPasswordSecret: false

# The database of [project] state_url.
postgresql:
  enabled: false
  postgresqlScheme: postgresql+psycopg2
  postgresqlHost: postgres
  postgresqlUsername: evalchef
  postgresqlDatabase: evalchef

dagsterWebserver:
  image: &image
    repository: evalchef-pipelines
    tag: "0.2.0"
    pullPolicy: IfNotPresent
  service:
    port: 3000 # the image does not run as root
  readinessProbe:
    httpGet:
      path: /server_info
      port: 3000 # the chart probes port 80, whatever the service's is

dagsterDaemon:
  image: *image
  runCoordinator:
    config:
      queuedRunCoordinator:
        maxConcurrentRuns: 2

dagster-user-deployments:
  deployments:
    - name: evalchef
      image: *image
      port: 3030
      codeServerArgs: [--module-name, evalchef_pipelines.definitions]
      envSecrets:
        - name: evalchef
      volumes:
        - name: project
          persistentVolumeClaim:
            claimName: evalchef-project
      volumeMounts:
        - name: project
          mountPath: /project

# A run only hands its steps to the workers, so it is a process of the code server and needs no pod.
runLauncher:
  type: CustomRunLauncher
  config:
    customRunLauncher:
      module: dagster
      class: DefaultRunLauncher
      config: {}

computeLogManager:
  type: NoOpComputeLogManager

telemetry:
  enabled: false

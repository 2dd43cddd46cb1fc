-- The table in which Celery and Dramatiq keep their jobs. It has the columns and the indexes of the jobs table of
-- release 0.2, so that a row costs a peer about what it costs Ackline.
CREATE TABLE ackline_jobs (
  id           VARCHAR(64)  NOT NULL,
  type         VARCHAR(64)  NOT NULL,
  status       ENUM('queued', 'running', 'retrying', 'success', 'failed', 'cancelled') NOT NULL DEFAULT 'queued',
  owner        VARCHAR(191),
  `group`      VARCHAR(191),
  run          INT UNSIGNED NOT NULL DEFAULT 1,
  attempts     INT UNSIGNED NOT NULL DEFAULT 0,
  params       MEDIUMTEXT   NOT NULL,
  history      MEDIUMTEXT,
  progress     TEXT,
  summary      MEDIUMTEXT,
  error        TEXT,
  outputs      MEDIUMTEXT,
  timings_ms   TEXT,
  created_at   DATETIME(6)  NOT NULL,
  started_at   DATETIME(6),
  finished_at  DATETIME(6),
  idempotency  CHAR(64) CHARACTER SET ascii,
  execution    VARCHAR(32)  NOT NULL DEFAULT '',
  starts       INT UNSIGNED NOT NULL DEFAULT 0,
  send_after   DATETIME(6),
  send_round   INT UNSIGNED NOT NULL DEFAULT 0,
  priority     ENUM('high', 'normal', 'low') NOT NULL DEFAULT 'normal',
  run_at       DATETIME(6),
  depends_on   MEDIUMTEXT,
  parent       VARCHAR(64),
  metadata     TEXT,
  options      TEXT,
  waiting_for  ENUM('time', 'jobs', 'turn', 'limit'),
  held_round   INT UNSIGNED,
  due_at       DATETIME(6),
  ready_at     DATETIME(6),
  sent_at      DATETIME(6),
  stage VARCHAR(8) AS (CASE
    WHEN status IN ('success', 'failed', 'cancelled') THEN NULL
    WHEN held_round = send_round AND waiting_for = 'time' THEN 'time'
    WHEN held_round = send_round AND waiting_for = 'jobs' THEN 'jobs'
    WHEN held_round = send_round AND waiting_for IS NOT NULL THEN 'ready'
    WHEN status = 'retrying' AND held_round IS NULL THEN 'backoff'
    ELSE 'flight' END) VIRTUAL,
  PRIMARY KEY (id),
  UNIQUE KEY by_idempotency (idempotency),
  KEY unsent (send_after),
  KEY by_time (created_at),
  KEY by_status (status, type, created_at),
  KEY by_owner (owner, created_at),
  KEY by_group (`group`, created_at),
  KEY by_stage (stage, type, priority, owner, created_at, status),
  KEY by_due (due_at),
  KEY by_parent (parent)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_0900_bin;

CREATE TABLE IF NOT EXISTS ackline_runs (
  job_id       VARCHAR(64)  NOT NULL,
  run          INT UNSIGNED NOT NULL,
  status       ENUM('success', 'failed', 'cancelled') NOT NULL,
  attempts     INT UNSIGNED NOT NULL,
  summary      MEDIUMTEXT,
  error        TEXT,
  outputs      MEDIUMTEXT,
  timings_ms   TEXT,
  started_at   DATETIME(6),
  finished_at  DATETIME(6),
  PRIMARY KEY (job_id, run)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_0900_bin;

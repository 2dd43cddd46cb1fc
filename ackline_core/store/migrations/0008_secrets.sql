CREATE TABLE IF NOT EXISTS ackline_secrets (
  name    VARCHAR(64) NOT NULL,
  secret  VARCHAR(64) NOT NULL,
  PRIMARY KEY (name)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_0900_bin;

INSERT IGNORE INTO ackline_secrets VALUES ('uploads', HEX(RANDOM_BYTES(32)));

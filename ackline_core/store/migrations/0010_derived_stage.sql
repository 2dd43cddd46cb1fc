ALTER TABLE ackline_jobs DROP KEY by_stage, DROP KEY by_due;

ALTER TABLE ackline_jobs DROP COLUMN stage;

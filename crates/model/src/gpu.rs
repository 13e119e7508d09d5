//! What is known of a job's GPUs without a call to their driver.

//! The temporary database that a recording uses on a deployment.

use super::outcome::describe_error;
use super::session::COLLECTION;
use super::{POLL_INTERVAL, SETUP_STEP_TIMEOUT};
use anyhow::{Result, anyhow, ensure};
use mongodb::bson::oid::ObjectId;
use mongodb::bson::{Document, doc};
use mongodb::error::Error;
use mongodb::options::{ClientOptions, ReadConcern, ReadPreference, WriteConcern};
use mongodb::{Client, Database};
use std::cell::Cell;
use tokio::time::{Instant, sleep, timeout};

/// A temporary database with a unique name.
pub(super) struct TempDatabase {
    database: Database,
    is_created: Cell<bool>,
}

async fn run_with_timeout<T>(description: &str, future: impl IntoFuture<Output = Result<T, Error>>) -> Result<T> {
    let result = timeout(SETUP_STEP_TIMEOUT, future)
        .await
        .map_err(|_| anyhow!("cannot {description} in {} s", SETUP_STEP_TIMEOUT.as_secs()))?;
    result.map_err(|error| anyhow!("cannot {description}: {}", describe_error(&error)))
}

impl TempDatabase {
    /// Connects with `options` and generates the database's name, without creating it.
    pub fn new(mut options: ClientOptions) -> Result<TempDatabase> {
        options.server_selection_timeout = options.server_selection_timeout.or(Some(SETUP_STEP_TIMEOUT / 2));
        (options.write_concern, options.read_concern) = (Some(WriteConcern::majority()), None);
        options.selection_criteria = Some(ReadPreference::Primary.into());
        let client = Client::with_options(options).map_err(|error| anyhow!(describe_error(&error)))?;
        Ok(TempDatabase {
            database: client.database(&format!("splitvote_{}", ObjectId::new())),
            is_created: Cell::new(false),
        })
    }

    pub fn name(&self) -> &str {
        self.database.name()
    }

    /// Checks that the database does not exist yet, and returns the server's version.
    pub async fn check_deployment(&self) -> Result<String> {
        let build =
            run_with_timeout("reach the deployment", self.database.run_command(doc! { "buildInfo": 1 })).await?;
        let collections =
            run_with_timeout("check the temporary database", self.database.list_collection_names()).await?;
        ensure!(collections.is_empty(), "the database {} already exists", self.name());
        Ok(build.get_str("version")?.replace(char::is_control, ""))
    }

    /// Creates the collection, and checks that the deployment can serve the linearizable final reads.
    pub async fn create_collection(&self) -> Result<()> {
        run_with_timeout("create the temporary database", self.database.create_collection(COLLECTION)).await?;
        self.is_created.set(true);
        let documents = self.database.collection::<Document>(COLLECTION);
        let read = documents.find_one(doc! {}).read_concern(ReadConcern::linearizable());
        run_with_timeout("run a linearizable read, which needs a replica set", read).await.map(drop)
    }

    /// Drops the database, retrying through a failover. If it was never created, an error is ignored, since a user who
    /// cannot create it may not be allowed to drop it either.
    pub async fn drop_database(&self) -> Result<()> {
        let deadline = Instant::now() + SETUP_STEP_TIMEOUT;
        loop {
            match run_with_timeout(&format!("drop the temporary database {}", self.name()), self.database.drop()).await
            {
                Err(_) if !self.is_created.get() && self.check_deployment().await.is_ok() => return Ok(()),
                Err(_) if Instant::now() < deadline => sleep(10 * POLL_INTERVAL).await,
                result => return result,
            }
        }
    }
}

//! Tests the settings that connection strings configure, and their redacted form.

use splitvote_model::audit::{ClientSettings, ConcernSource, Concerns};
use splitvote_model::config::ReplicaSetConfig;
use splitvote_model::config::connection_string::{ConnectionString, redact_argument};
use splitvote_model::replica_set::WriteConcern::{Majority, Members};
use splitvote_model::simulation::Cluster;

fn build_cluster(
    options: &str,
    reply: Option<&str>,
) -> Result<(Cluster, [ConcernSource; 2]), Box<dyn std::error::Error>> {
    let defaults = reply.map(|reply| Concerns::parse_defaults(reply).unwrap()).unwrap_or_default();
    Ok(format!("mongodb://db/?{options}")
        .parse::<ClientSettings>()?
        .build_cluster(&ReplicaSetConfig::from_topology("PSS".parse().unwrap()), &defaults)?)
}

#[test]
fn options_are_split_and_decoded_by_the_specification() {
    for options in [
        "tlsCertificateKeyFilePassword=x;w=1",
        "appName=jobs@eu&W=1",
        "authMechanismProperties=TOKEN_RESOURCE:mongodb://a?b=c&w=%31",
        "journal=&w=1&w=1&",
    ] {
        assert_eq!(build_cluster(options, None).unwrap().0.settings.write_concern, Members(1), "{options}");
    }
    let options = "wtimeoutMS=5&wtimeout=9&heartbeatFrequencyMS=500&localThresholdMS=40";
    let (cluster, _) = build_cluster(options, None).unwrap();
    assert_eq!(
        (cluster.write_timeout, cluster.heartbeat_frequency, cluster.local_threshold),
        (Some(5000), 500_000, 40_000)
    );
}

#[test]
fn options_that_a_driver_rejects_or_leaves_undefined_are_errors() {
    for (options, expected) in [
        ("w=1&w=majority", "repeated"),
        ("heartbeatFrequencyMS=499", "at least 500"),
        ("localThresholdMS=-1", "must be an integer from 0"),
        ("readPreference=secondary&maxStalenessSeconds=90&heartbeatFrequencyMS=120000", "at least 130s"),
    ] {
        let error = build_cluster(options, None).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_client_without_w_inherits_the_default_w_and_j() {
    let reply = "{defaultWriteConcern: {w: 3, j: true, wtimeout: 7}, defaultWriteConcernSource: 'global'}";
    for (options, expected) in [
        ("", (Members(3), true, Some(7000))),
        ("wtimeoutMS=5", (Members(3), true, Some(5000))),
        ("journal=false", (Members(3), false, None)),
        ("w=2", (Members(2), false, None)),
    ] {
        let (cluster, _) = build_cluster(options, Some(reply)).unwrap();
        assert_eq!((cluster.settings.write_concern, cluster.settings.journal, cluster.write_timeout), expected);
    }
}

#[test]
fn an_implicit_default_is_labelled_so_and_follows_the_config() {
    let reply = "{defaultWriteConcern: {w: 'majority'}, defaultWriteConcernSource: 'implicit',
                  defaultReadConcern: {level: 'local'}, defaultReadConcernSource: 'implicit'}";
    let (cluster, sources) = build_cluster("", Some(reply)).unwrap();
    assert_eq!((cluster.settings.write_concern, sources), (Majority, [ConcernSource::ImplicitDefault; 2]));
    let global_reply = reply.replace("implicit", "global");
    assert_eq!(build_cluster("", Some(&global_reply)).unwrap().1, [ConcernSource::ClusterDefault; 2]);
    let mut legacy = ReplicaSetConfig::from_topology("PSS".parse().unwrap());
    legacy.predates_majority_default = true;
    for config in [ReplicaSetConfig::from_topology("PSA".parse().unwrap()), legacy] {
        let (cluster, _) =
            ClientSettings::default().build_cluster(&config, &Concerns::parse_defaults(reply).unwrap()).unwrap();
        assert_eq!(cluster.settings.write_concern, Members(1));
    }
}

#[test]
fn no_secret_is_in_a_redacted_argument_or_an_error() {
    for uri in [
        "mongodb://me:SECRET@db",
        "mongodb://me:SECRET",
        "mongodb:/me:SECRET@db",
        "mongodb://me:1/SECRET?a=b@db/",
        "mongodb://me:a@SECRET@db/",
        "mongodb://me:1/SECRET@db",
        "mongodb://me:1?w=SECRET@db/",
        "mongodb://me:a@b?w=SECRET@db/",
        "mongodb://me:%SECRET@db/",
        "mongodb://db/?w=1;tlsCertificateKeyFilePassword=SECRET",
        "mongodb://db/?tlsCertificateKeyFilePassword=a&SECRET",
        "mongodb://db/?tlsCertificateKeyFilePassword=a;readSECRET=1",
        "mongodb://db/?authMechanismProperties=AWS_SESSION_TOKEN:SECRET",
        "mongodb://db/?unknownOption=SECRET",
        "MONGODB://me:SECRET@db",
        "monogdb://me:SECRET@db",
        "jdbc:mongodb://me:SECRET@db",
    ] {
        let printed = redact_argument(uri).unwrap()
            + &uri.parse::<ClientSettings>().err().map(|error| error.to_string()).unwrap_or_default();
        assert!(!printed.contains("SECRET"), "{printed}");
    }
    let uri: ConnectionString = "mongodb://me:p%40@a:1,[::1]:2/admin?w=1;proxyPassword=x".parse().unwrap();
    assert_eq!(uri.to_string(), "mongodb://<redacted>@a:1,[::1]:2/admin?w=1&<redacted>");
    assert_eq!(uri.expose_secrets(), "mongodb://me:p%40@a:1,[::1]:2/admin?w=1&proxyPassword=x");
}

//! Identities, the administrator, and policies.

use std::os::unix::fs::PermissionsExt;

use fencepost_client::trust::{Identity, PublicKey};
use fencepost_client::{Client, ErrorKind, NamespaceOptions, State};
use fencepost_testkit::eventually;
use nkeys::KeyPair;

use super::forger::{Draft, decode, get, put, replace};
use super::team::Team;
use crate::support::{HOUR, Site, echo, ended, ms, refused, result};

#[test]
fn a_key_file_is_private_is_an_nkey_and_is_refused_by_cause() {
    let (folder, identity) = (tempfile::tempdir().unwrap(), Identity::generate());
    let path = folder.path().join("agent.key");
    identity.save(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    refused(Identity::generate().save(&path), ErrorKind::Conflict, "never replaced");
    let (seed, key) =
        (std::fs::read_to_string(&path).unwrap().trim().to_owned(), identity.public_key());
    assert_eq!(KeyPair::from_seed(&seed).unwrap().public_key(), key.to_string());
    assert_eq!(key.to_string().parse::<PublicKey>().unwrap(), key);
    assert!(!format!("{identity:?}").contains(&seed));

    let load = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        Identity::load(&path).map(|loaded| loaded.public_key())
    };
    let saved = format!("\u{feff}# for the planner\r\n\r\n  {seed} \r\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    for bytes in [saved.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(load(&bytes).unwrap(), key);
    }
    let mistyped =
        format!("{}{}{}", &seed[..20], if &seed[20..21] == "A" { "B" } else { "A" }, &seed[21..]);
    for (text, why) in [
        (String::new(), "no seed"),
        (key.to_string(), "a public key"),
        (mistyped, "checksum"),
        (seed[..40].to_owned(), "58 characters"),
        (format!("{seed}\n{seed}"), "more than one line"),
        (KeyPair::new_account().seed().unwrap(), "user's nkey seed"),
    ] {
        let error = load(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(why) && !error.contains(&seed[22..40]), "{error}");
    }
    let chmod = |mode| std::fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
    for mode in [0o604, 0o660] {
        chmod(mode);
        refused(load(seed.as_bytes()), ErrorKind::InvalidInput, "chmod 600");
    }
    chmod(0o640);
    if rustix::process::geteuid().is_root() {
        load(seed.as_bytes()).expect("root may share its file with a group");
        std::os::unix::fs::chown(&path, Some(65532), None).unwrap();
    }
    refused(load(seed.as_bytes()), ErrorKind::InvalidInput, "chmod 600");
    refused(Identity::load(folder.path()), ErrorKind::InvalidInput, "directory");
    assert!(!Identity::load(&seed).unwrap_err().to_string().contains(&seed));
    refused(seed.parse::<PublicKey>(), ErrorKind::InvalidInput, "private");
}

#[tokio::test]
async fn an_open_namespace_takes_unsigned_records_but_no_altered_one() {
    let (site, identity) = (Site::unpartitioned().await, Identity::generate());
    site.client.agent("planner").register(identity.public_key(), Some("Alpha")).await.unwrap();
    refused(
        site.client.policy("job").submit(["planner"]).set().await,
        ErrorKind::WrongState,
        "require-signatures",
    );
    let builder = || Client::builder().servers(site.urls());
    let (planner, bucket) =
        (builder().identity(identity.clone()).connect().await.unwrap(), site.bucket().await);
    let altered = planner.submit("job", "altered").await.unwrap().id().clone();
    let key = format!("task.{altered}");
    put(&bucket, &key, replace(&get(&bucket, &key).await, "altered", "ALTERED")).await;
    refused(site.client.task(&altered).unwrap().status().await, ErrorKind::Untrusted, "altered");

    let _worker = echo(&site.client, "job").await;
    let task = planner.submit("job", "signed").wait().await.unwrap();
    let sender = task.sender.unwrap();
    assert_eq!(
        (sender.agent.unwrap(), sender.family.unwrap(), task.signer),
        ("planner".into(), "alpha".into(), None)
    );
    assert_eq!(site.client.submit("job", "plain").wait().await.unwrap().sender, None);

    let required = || NamespaceOptions::new().require_signatures();
    refused(builder().init(required()).await, ErrorKind::InvalidInput, "needs an identity");
    builder().identity(identity.clone()).init(required()).await.unwrap();
    builder().identity(identity).init(required()).await.unwrap();
    refused(
        builder().identity(Identity::generate()).init(required()).await,
        ErrorKind::Forbidden,
        "administrator planner",
    );
    eventually("the change", || async { site.client.trust().signatures_required }).await;
    refused(site.client.submit("job", "late").await, ErrorKind::Forbidden, "no identity");
    refused(site.client.worker("job").claim(ms(1)).await, ErrorKind::Forbidden, "no identity");
}

#[tokio::test]
async fn only_the_administrator_changes_agents_and_policies() {
    let team = Team::new().await;
    let (rogue, writer) = (team.agent("rogue").await, team.agent("writer").await);
    let lasting = team.site.jetstream().await.get_key_value("fp_default_lasting").await.unwrap();
    refused(
        rogue.agent("friend").register(Identity::generate().public_key(), None).await,
        ErrorKind::Forbidden,
        "only the administrator",
    );
    refused(
        rogue.policy("job").serve(["rogue"]).set().await,
        ErrorKind::Forbidden,
        "only the administrator",
    );
    refused(team.admin().policy("job").serve(["typo"]).set().await, ErrorKind::NotFound, "typo");
    refused(
        team.admin().agent("a b").register(Identity::generate().public_key(), None).await,
        ErrorKind::InvalidInput,
        "name",
    );
    refused(
        team.admin().agent("twin").register(rogue.identity.public_key(), None).await,
        ErrorKind::Conflict,
        "rogue",
    );
    refused(team.admin().agent("administrator").revoke().await, ErrorKind::WrongState, "rotate");

    let before = get(&lasting, "trust").await;
    team.admin().agent("rogue").revoke().await.unwrap();
    team.caught_up(&writer).await;
    let (key, serial) = (team.administrator.public_key().to_string(), writer.trust().serial);
    let usurped = replace(&before, &key, &rogue.pair.public_key());
    let usurped =
        Draft { key: "trust".into(), said: vec![0; 32], record: decode(&usurped), at: None };
    let pinned =
        |pin: String| Client::builder().servers(team.site.urls()).administrator(pin).connect();
    for (value, why, needs_a_pin) in [
        (usurped.signed(&rogue.pair), "not the pinned", true),
        (before.clone(), "old copy", true),
        (usurped.unsigned(), "did not sign", false),
        (replace(&before, "rogue", "ROGUE"), "altered", false),
        (b"rubbish".to_vec(), "cannot be trusted", false),
    ] {
        put(&lasting, "trust", value).await;
        refused(pinned(format!("{key}:{serial}")).await, ErrorKind::Untrusted, why);
        assert_eq!(Client::connect(team.site.urls()).await.is_ok(), needs_a_pin, "{why}");
        let known = writer.agents().await.unwrap();
        assert!(known.iter().any(|agent| agent.name == "rogue" && !agent.active), "{why}");
    }
    lasting.delete("trust").await.unwrap();
    refused(Client::connect(team.site.urls()).await, ErrorKind::Untrusted, "missing");

    // Any change by the administrator mends it. The pin follows a handover.
    let successor = Identity::generate();
    team.admin().agent("administrator").rotate(&successor, HOUR).await.unwrap();
    refused(
        team.admin().agent("writer").revoke().await,
        ErrorKind::Forbidden,
        "only the administrator",
    );
    let admin = team.connect(&successor).await;
    admin.agent("administrator").revoke_key(team.administrator.public_key()).await.unwrap();
    assert_eq!(pinned(key).await.unwrap().trust().administrator, Some(successor.public_key()));
    eventually("the handover", || async { writer.trust().serial == admin.trust().serial }).await;
}

#[tokio::test]
async fn rotating_keeps_what_a_key_signed_and_revoking_voids_it_without_a_rerun() {
    let team = Team::new().await;
    let (planner, writer, fresh) =
        (team.agent("planner").await, team.agent("writer").await, Identity::generate());
    let (worker, _) = echo(&writer, "job").await;
    let done = planner.submit("job", "done").await.unwrap();
    ended(&done).await;
    worker.shutdown().await;
    let queued = writer.submit("job", "queued").await.unwrap();

    team.admin().agent("writer").rotate(&fresh, ms(0)).await.unwrap();
    team.caught_up(&writer).await;
    refused(writer.submit("job", "late").await, ErrorKind::Forbidden, "retired");
    let (_worker, starts) = echo(&team.connect(&fresh).await, "job").await;
    assert_eq!(result::<String>(&ended(&planner.task(queued.id()).unwrap()).await), "queued");
    assert_eq!(done.status().await.unwrap().signer.unwrap().key, writer.identity.public_key());

    team.admin().agent("writer").revoke_key(writer.identity.public_key()).await.unwrap();
    team.caught_up(&planner).await;
    let voided = done.status().await.unwrap();
    assert_eq!((voided.state, voided.result, starts.count()), (State::Failed, None, 1));
    assert!(voided.error.unwrap().contains("revoked"));
    done.retry().await.unwrap();
    assert_eq!(ended(&done).await.signer.unwrap().key, fresh.public_key());
}

#[tokio::test]
async fn the_most_specific_policy_decides_and_a_new_one_hides_no_old_result() {
    let team = Team::new().await;
    let (planner, writer, other) =
        (team.agent("planner").await, team.agent("writer").await, team.agent("other").await);
    let (_wide, wide_starts) = echo(&other, "job.>").await;
    let early = other.submit("job.write", "early").wait().await.unwrap();

    team.admin().policy(">").submit(["planner"]).serve(["other"]).set().await.unwrap();
    team.admin().policy("job.write").serve(["writer"]).set().await.unwrap();
    team.admin().policy("job.*").submit(["planner", "writer"]).set().await.unwrap();
    for client in [&planner, &writer, &other] {
        team.caught_up(client).await;
    }
    assert_eq!(planner.task(&early.id).unwrap().status().await.unwrap(), early);
    assert!(planner.submit("job.write", "early").await.unwrap().is_duplicate());
    team.admin().task(&early.id).unwrap().retract("it was a draft").await.unwrap();
    assert_eq!(planner.task(&early.id).unwrap().status().await.unwrap().result, early.result);
    refused(other.submit("job.write", 1).await, ErrorKind::Forbidden, "other may not submit");
    refused(writer.submit("mail", 1).await, ErrorKind::Forbidden, "writer may not submit");
    refused(
        other.worker("job.write").claim(ms(1)).await,
        ErrorKind::Forbidden,
        "other may not serve",
    );

    // The wide worker passes over what it may not serve.
    let barred = writer.submit("job.write", "barred").await.unwrap();
    writer.submit("job.read", "allowed").wait().await.unwrap();
    assert_eq!((barred.status().await.unwrap().attempts, wide_starts.count()), (0, 2));
    let _narrow = echo(&writer, "job.write").await;
    assert_eq!(ended(&barred).await.signer.unwrap().to_string(), "writer");

    team.admin().remove_policy(">").await.unwrap();
    assert_eq!(planner.policies().await.unwrap().len(), 2);
    writer.submit("mail", 1).await.unwrap();
}

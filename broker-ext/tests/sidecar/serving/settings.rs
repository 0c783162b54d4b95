//! Flags, the environment and the settings file.

use crate::cli::Site;
use crate::support::Sidecar;

#[tokio::test]
async fn a_flag_beats_a_variable_and_that_beats_the_file() {
    let site = Site::bare("").await;
    std::fs::create_dir(site.path("etc")).unwrap();
    let file = format!(
        "\u{feff}server = '{}'\r\nnamespace = 'file'\r\nsocket = 'unused'\r\ntoken_file = 'token'",
        site.url
    );
    let utf16: Vec<_> = file.encode_utf16().flat_map(u16::to_le_bytes).collect();
    site.write("etc/sidecar.toml", utf16);
    for (name, path) in [("file", "etc/token"), ("variable", "variable"), ("flag", "flag")] {
        site.write(path, name);
        site.run(&["init", "--namespace", name]).await.ok();
        let mut command = site.command(&["sidecar", "--config", "etc/sidecar.toml"]);
        command.env_remove("NATS_URL").env("FENCEPOST_LISTEN", "127.0.0.1:0");
        if name != "file" {
            command
                .envs([("FENCEPOST_TOKEN_FILE", "variable"), ("FENCEPOST_NAMESPACE", "variable")]);
        }
        if name == "flag" {
            command.args(["--token-file", "flag", "--namespace", "flag"]);
        }
        let sidecar = Sidecar::spawn(command).await;
        sidecar.get("/v1/namespace").await.is(401);
        let bearer = sidecar.header("Authorization", &format!("Bearer {name}"));
        assert_eq!(bearer.get("/v1/namespace").await.ok()["name"], name);
    }
}

#[tokio::test]
async fn a_bad_file_is_refused_by_line_and_key_but_not_quoted() {
    let site = Site::offline();
    for (content, parts) in [
        (
            "\ndrain_timout = 's3cret'",
            &["line 2", "unknown key", "did you mean `drain_timeout`"][..],
        ),
        ("[[token]]\nsecrte = 's3cret'", &["did you mean `secret`"]),
        ("[[token]]\nsecret = 's3cret", &["line 2"]),
        ("[[token]]\nsecret = s3cret", &["line 2"]),
        ("token = 's3cret'", &["token: expected"]),
        ("token = ['s3cret']", &["[[token]]"]),
        ("s3cret", &["line 1"]),
        ("[[token]]\nsecret = 's3cret'\nverbs = ['sumbit']", &["did you mean `submit`"]),
        ("[[token]]\nsecret = 's3cret'\nsubjects = ['a*']", &["number 1", "not a subject"]),
        ("[[token]]\nsecret = 's3cret'\n[[token]]\nsecret = 's3cret'", &["number 2", "same"]),
        ("[[token]]\nverbs = []", &["secret or secret_file"]),
        ("idle_timeout = '30'", &["idle_timeout", "needs a unit"]),
        ("allow_origin = ['null']", &["a scheme and a host"]),
        ("https_key = 'key.pem'", &["needs a certificate"]),
    ] {
        site.write("bad.toml", content);
        let args = ["sidecar", "--listen", "127.0.0.1:0", "--config", "bad.toml"];
        let refused = site.run(&args).await.refused(1, parts);
        assert!(!refused.stderr.contains("s3cret"), "{refused:?}");
    }
}

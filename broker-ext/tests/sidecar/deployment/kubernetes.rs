//! Runs the `fencepost` containers of `deploy/kubernetes` as processes, with their volumes as folders.

use std::fs;

use fencepost_testkit::{Cluster, eventually};
use serde::Deserialize;
use serde_json::{Value, json};

use super::deploy;
use crate::cli::{Site, run};
use crate::support::Sidecar;

#[tokio::test]
async fn the_manifests_commands_work_and_their_probes_pass() {
    let (site, cluster) = (Site::offline(), Cluster::three().await);
    let objects = objects();
    let command = |pod: &Value, container: &Value| {
        let args = arguments(&site, &objects, pod, container);
        let mut command = site.command(&Vec::from_iter(args.iter().map(String::as_str)));
        command.env("NATS_URL", cluster.urls().join(","));
        command
    };
    let mut ran = Vec::new();
    for object in &objects {
        let job = object.pointer("/spec/jobTemplate").unwrap_or(object);
        let pod = &job["spec"]["template"]["spec"];
        let containers = list(&pod["initContainers"]).iter().chain(list(&pod["containers"]));
        for container in containers.filter(|container| container["image"] == "fencepost") {
            ran.push(text(&container["args"][0]));
            let Some(port) = container["ports"].get(0) else {
                run(command(pod, container)).await.ok();
                continue;
            };
            let listen = json!(format!("0.0.0.0:{}", port["containerPort"]));
            assert!(list(&container["args"]).contains(&listen), "{container}");
            let mut server = Sidecar::spawn(command(pod, container)).await;
            for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
                let request = &container[probe]["httpGet"];
                assert_eq!(request["port"], port["name"], "{container}");
                let passes = || async { server.get(text(&request["path"])).await.status == 200 };
                eventually(probe, passes).await;
            }
            assert!(server.running.process.terminate().await.success());
        }
    }
    assert_eq!(ran, ["init", "sidecar", "dashboard", "backup", "restore"]);
}

/// In the order of the kustomization.
fn objects() -> Vec<Value> {
    let read = |file: &str| -> Vec<Value> {
        let text = fs::read_to_string(deploy("kubernetes").join(file)).unwrap();
        let documents = serde_yaml_ng::Deserializer::from_str(&text);
        documents.map(|document| Value::deserialize(document).unwrap()).collect()
    };
    list(&read("kustomization.yaml")[0]["resources"]).iter().map(text).flat_map(read).collect()
}

/// Fills the container's volumes, and gives its arguments as they are outside a pod.
fn arguments(site: &Site, objects: &[Value], pod: &Value, container: &Value) -> Vec<String> {
    let mounts = list(&container["volumeMounts"]);
    let folder = |mount: &Value| site.path(text(&mount["name"]));
    let localise = |original: &str| {
        mounts.iter().fold(original.replace("$(POD_NAME)", "pod"), |so_far, mount| {
            let inside = format!("{}/", text(&mount["mountPath"]));
            so_far.replace(&inside, &format!("{}/", folder(mount).display()))
        })
    };
    for mount in mounts {
        fs::create_dir_all(folder(mount)).unwrap();
        let volume = list(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
        let volume = volume.expect("a volume for each mount");
        for item in list(&volume["secret"]["items"]) {
            fs::write(folder(mount).join(text(&item["path"])), "secret").unwrap();
        }
        if let Some(name) = volume.pointer("/configMap/name") {
            let is_it = |it: &&Value| it["kind"] == "ConfigMap" && it["metadata"]["name"] == *name;
            for (file, content) in objects.iter().find(is_it).unwrap()["data"].as_object().unwrap()
            {
                fs::write(folder(mount).join(file), localise(text(content))).unwrap();
            }
        }
    }
    let local =
        |arg: &str| if arg.starts_with("0.0.0.0:") { "127.0.0.1:0".into() } else { localise(arg) };
    list(&container["args"]).iter().map(text).map(local).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

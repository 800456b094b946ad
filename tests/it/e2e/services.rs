//! A service's settings, as real engines read them.

use super::engines::Bench;
use super::tool;

const RECIPE: &str = "flavor = 'base'\nuser = 'app'\nexpose = ['53/udp']\nvolumes = ['/data']\nstop_signal = 'usr1'\n\
                      healthcheck = { test = 'test -e /data/up', interval = '1s' }";

#[test]
#[ignore = "needs Docker, Podman and the real toolkit"]
fn both_engines_get_a_services_settings_and_its_user_can_write_in_the_volume() {
    for bench in [Bench::docker(), Bench::podman()] {
        let bench = bench.with_image("service", RECIPE);
        let host = bench.socket().map(|socket| format!("--host {socket}")).unwrap_or_default();
        let docker = |arguments: &str| tool(&format!("docker {host} {arguments}"));
        let script = "'touch /data/up && grep /data /proc/mounts'";
        let id = docker(&format!("create --pull never --network none {} sh -c {script}", bench.image)).stdout;
        let config = docker(&format!("inspect {id}")).json()[0]["Config"].take();
        let output = docker(&format!("start --attach {id}"));
        docker(&format!("rm --volumes {id}"));
        output.says(" /data ");
        assert_eq!(config["Healthcheck"]["Test"][1], "test -e /data/up", "{config}");
        assert_eq!(config["Healthcheck"]["Interval"], 1_000_000_000);
        // Podman lists a container's ports only once they are published.
        let image = docker(&format!("image inspect {}", bench.image)).json();
        assert!(image[0]["Config"]["ExposedPorts"]["53/udp"].is_object(), "{image}");
        assert!(["SIGUSR1", "10"].contains(&config["StopSignal"].as_str().unwrap()), "{config}");
    }
}

//! Three machines in namespaces, which see each other and nothing else: `head`, `n1` and `n2`.

use std::process::Command;

use crate::support::{Scratch, Target, children, run, wrap};

const HOSTS: &str = "127.0.0.1 localhost\n10.0.0.10 head\n10.0.0.1 n1\n10.0.0.2 n2\n";

/// Has its own network, processes, mounts and name. All that runs on it ends with it.
pub struct Machine {
    pub name: &'static str,
    init: u32,
    _holder: Target,
}

pub struct Cluster {
    pub head: Machine,
    pub nodes: [Machine; 2],
    /// Every machine sees these.
    pub files: Scratch,
}

impl Machine {
    fn start(name: &'static str, files: &Scratch) -> Self {
        let script = r#"hostname "$1"; ip link set lo up; mount --bind "$2" /etc/hosts
                        mount -t tmpfs none /run; mount -t tmpfs none /dev/shm; mkdir /run/sshd
                        echo ready; read -r _"#;
        let mut holder = Command::new("unshare");
        holder.args([
            "--net",
            "--uts",
            "--pid",
            "--mount-proc",
            "--kill-child",
            "bash",
            "-ec",
            script,
            "init",
            name,
        ]);
        let holder = Target::start(holder.arg(files.write("hosts", HOSTS)));
        Self {
            name,
            init: children(holder.pid())[0],
            _holder: holder,
        }
    }

    pub fn enter(&self, command: &Command) -> Command {
        let mut outer = Command::new("nsenter");
        outer.args([
            "--target",
            &self.init.to_string(),
            "--net",
            "--uts",
            "--pid",
            "--mount",
        ]);
        wrap(outer, command)
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        run(&mut self.enter(Command::new("sh").args(["-ec", script])))
            .success()
            .stdout
    }
}

impl Cluster {
    pub fn start() -> Self {
        let files = Scratch::default();
        let [head, n1, n2] = ["head", "n1", "n2"].map(|name| Machine::start(name, &files));
        head.shell("ip link add switch up type bridge; ip address add 10.0.0.10/24 dev switch");
        for (number, node) in (1..).zip([&n1, &n2]) {
            // The node's pid means something only out here.
            let cable = format!(
                "link add {} up master switch type veth peer name eth0 netns {}",
                node.name, node.init
            );
            run(Command::new("nsenter")
                .args(["--target", &head.init.to_string(), "--net", "ip"])
                .args(cable.split(' ')))
            .success();
            node.shell(&format!(
                "ip address add 10.0.0.{number}/24 dev eth0; ip link set eth0 up"
            ));
        }
        Self {
            head,
            nodes: [n1, n2],
            files,
        }
    }

    /// What is sent to the node goes unanswered from now on.
    pub fn cut_off(&self, node: &Machine) {
        self.head
            .shell(&format!("ip link set {} nomaster", node.name));
    }
}
